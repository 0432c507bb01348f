#include "hostile/isolated.h"

// A post that is made to fail first accepts half of its chain.
namespace hostile {
namespace {

// One chain, whose Nth write sets the Nth byte of the target.
task<std::vector<result<std::size_t>>> mark_each_byte(ends both, std::shared_ptr<local_mr> target) {
  std::vector<decltype(as_result(both.near->write(remote_mr(), nullptr, 0)))> writes;
  writes.reserve(target->length());
  for (std::size_t index = 0; index < target->length(); ++index)
    writes.push_back(as_result(both.near->write(target->remote().slice(index), "x", 1)));
  co_return co_await when_all(writes);
}

HOSTILE_TEST(PartialChain, FailsOnlyTheRequestThatWasRefused) {
  auto const both = rig().pair({.send_depth = 8});
  auto const target = both.target(8);
  soft_fault const refused("fail=ibv_post_send:1");
  auto const outcomes = co_await mark_each_byte(both, target);
  for (std::size_t index = 0; index < outcomes.size(); ++index) {
    EXPECT_EQ(outcomes[index].has_value(), index != 4);
    EXPECT_EQ(target->as<char>()[index], index != 4 ? 'x' : 0);
  }
  EXPECT_THAT(outcomes[4].error(), fails_with(std::errc::io_error, "the device refused a write"));
  EXPECT_FALSE(outcomes[4].error().may_have_taken_effect());
  co_await exchange_messages(both);
}

HOSTILE_TEST(PartialChain, IsRetiredThoughNothingFollowsIt) {
  auto const both = rig().pair();
  soft_fault const refused("fail=ibv_post_send:1");
  auto const outcomes = co_await mark_each_byte(both, both.target(2));
  EXPECT_TRUE(outcomes[0]);
  EXPECT_FALSE(outcomes[1]);
}

HOSTILE_TEST(PartialChain, WhoseMarkerIsRefusedFailsTheQp) {
  auto const both = rig().pair();
  soft_fault const refused("fail=ibv_post_send:1");
  soft_fault const refused_again("fail=ibv_post_send:2");
  auto const outcomes = co_await mark_each_byte(both, both.target(8));
  for (std::size_t index = 0; index < outcomes.size(); ++index) {
    EXPECT_EQ(outcomes[index].error().cause(), std::errc::io_error);
    EXPECT_EQ(outcomes[index].error().may_have_taken_effect(), index < 4);
  }
  EXPECT_TRUE(both.near->failure());
}

HOSTILE_TEST(PartialChain, OfASplitTransferFailsAllOfIt, "message_size=4K") {
  auto const both = rig().pair();
  auto const target = both.target(4 * 4096);
  soft_fault const refused("fail=ibv_post_send:1");
  auto const failure = co_await failure_of(both.near->write(target->remote(), both.buffer(4 * 4096)));
  EXPECT_EQ(failure.cause(), std::errc::io_error);
  EXPECT_TRUE(failure.may_have_taken_effect());
}

HOSTILE_TEST(PartialChain, OfARawPostPointsAtTheRefusedRequest) {
  auto const both = rig().pair();
  std::vector<ibv_send_wr> chain(4, {.opcode = IBV_WR_RDMA_WRITE});
  for (std::size_t index = 1; index < chain.size(); ++index) chain[index - 1].next = &chain[index];
  ibv_send_wr *bad = nullptr;
  soft_fault const refused("fail=ibv_post_send:1");
  EXPECT_THROW(both.near->post_send(chain.front(), bad), error);
  EXPECT_EQ(bad, &chain[2]);
  co_await exchange_messages(both);
}

}  // namespace
}  // namespace hostile
