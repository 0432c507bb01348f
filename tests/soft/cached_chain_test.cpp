// Chains and conversations on a connection that has carried a request, and so takes the shorter way.

#include <future>

#include "soft/stumbling_block.h"
#include "verbs/area.h"

namespace verbs {
namespace {

// Its requests go to two regions in turn, each to a place of its own.
struct cached_chain : connected, testing::WithParamInterface<ibv_wr_opcode> {
  static constexpr std::uint32_t room = 256;

  cached_chain() { EXPECT_EQ(a.run(operation(IBV_WR_RDMA_WRITE)), IBV_WC_SUCCESS); }

  static bool takes_receive() { return GetParam() != IBV_WR_RDMA_WRITE; }
  region &region_for(std::uint32_t index) { return index % 2 == 0 ? even : odd; }

  std::vector<request> prepare(std::vector<std::uint32_t> const &lengths) {
    std::vector<request> chain;
    for (std::uint32_t index = 0; index < lengths.size(); ++index) {
      auto &target = region_for(index);
      if (takes_receive()) b.receive({target.local(index * room, room)}, index);
      chain.push_back(
          {GetParam(), {a.memory.local(index, lengths[index])}, target.remote(index * room), index});
    }
    return chain;
  }

  void expect_arrival(std::uint32_t index, std::uint32_t length) {
    EXPECT_TRUE(completes(a.send_cq, IBV_WC_SUCCESS, index));
    if (takes_receive()) {
      auto const received = next(b.recv_cq);
      EXPECT_EQ(std::tuple(received.status, received.wr_id, received.byte_len),
                std::tuple(IBV_WC_SUCCESS, index, length));
    }
    auto expected = a.memory.at(index, length);
    expected.resize(room);
    EXPECT_EQ(region_for(index).at(index * room, room), expected);
  }

  area even_place{"memfd"};
  area odd_place{"memfd"};
  region even{nic.pd.get(), even_place.view};
  region odd{nic.pd.get(), odd_place.view};
};
INSTANTIATE_TEST_SUITE_P(each, cached_chain,
                         testing::Values(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND,
                                         IBV_WR_SEND_WITH_IMM));

TEST_P(cached_chain, of_short_and_long_requests_arrives_whole_and_in_order) {
  using lengths = std::vector<std::uint32_t>;
  for (auto const &each :
       {lengths{8, 1, 200, 8, 200}, lengths{200, 100, 8, 200, 8}, lengths{31, 32, 33, 32}}) {
    std::ranges::fill(even_place.view, 0);
    std::ranges::fill(odd_place.view, 0);
    ASSERT_EQ(post_chain(a, prepare(each)).first, 0);
    for (std::uint32_t index = 0; index < each.size(); ++index) expect_arrival(index, each[index]);
  }
}

TEST_P(cached_chain, stops_at_a_key_that_has_been_deregistered) {
  auto const chain = prepare({8, 8, 8});
  odd.mr.reset();
  ASSERT_EQ(post_chain(a, chain).first, 0);
  expect_arrival(0, 8);
  bool const is_message = GetParam() == IBV_WR_SEND || GetParam() == IBV_WR_SEND_WITH_IMM;
  EXPECT_TRUE(completes(a.send_cq, is_message ? IBV_WC_REM_OP_ERR : IBV_WC_REM_ACCESS_ERR, 1));
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_WR_FLUSH_ERR, 2));
  EXPECT_EQ(bytes(odd_place.view.begin(), odd_place.view.end()), bytes(area_size));
}

// The initiator uses `second`, and then a chain goes to `first` and stops in its copy to `second`.
struct mid_chain : testing::TestWithParam<ibv_wr_opcode> {
  mid_chain() {
    b.attr.path_mtu = IBV_MTU_4096;
    meet(b, initiator);
    for (auto const *const into : {&second, &second, &first, &second}) b.receive({into->local(0, 4096)});
    initiator.put(first.remote());
    initiator.put(second.remote());
    initiator.wait();
  }

  support::child initiator{[](support::line &parent) {
    device const far;
    endpoint a(far);
    a.attr.path_mtu = IBV_MTU_4096;
    stumbling_block const source(far, parent);
    meet(a, parent);
    request const to_first{GetParam(), {a.memory.local(0, 100)}, parent.get<ibv_sge>()};
    request to_second{GetParam(), {a.memory.local(0, 100)}, parent.get<ibv_sge>()};
    a.run(to_second);
    a.run(to_second);
    to_second.local = {source.across()};
    post_chain(a, {to_first, to_second});
    parent.wait();
  }};
  device nic;
  area first_place{"memfd"};
  area second_place{"memfd"};
  region first{nic.pd.get(), first_place.view};
  region second{nic.pd.get(), second_place.view};
  endpoint b{nic};
};
INSTANTIATE_TEST_SUITE_P(each, mid_chain,
                         testing::Values(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND));

TEST_P(mid_chain, deregistering_waits_only_for_the_key_in_use) {
  EXPECT_EQ(ibv_dereg_mr(first.mr.release()), 0);
  auto done = std::async(std::launch::async, [&] { second.mr.reset(); });
  EXPECT_EQ(done.wait_for(moment), std::future_status::timeout);
  initiator.signal();
  done.get();
  EXPECT_EQ(second_place.view[stumbling_block::length - 1], 0xab);
  initiator.kill();
}

// The first poll after a reply prefers that reply's own completion.
TEST(replies, do_not_keep_a_poll_for_one_from_the_receives) {
  constexpr std::uint64_t messages = 4;
  device const nic;
  endpoint a(nic, {.one_cq = true});
  endpoint b(nic);
  join(a, b);
  for (int count = 0; count < 16; ++count) b.receive({b.memory.local(0, 8)});
  for (std::uint64_t id = 0; id < messages; ++id) {
    a.receive({a.memory.local(0, 8)}, id);
    ASSERT_EQ(b.run({.local = {b.memory.local(8, 8)}}), IBV_WC_SUCCESS);
  }
  std::uint64_t received = 0;
  for (int count = 0; count < 16; ++count) {
    a.post({.local = {a.memory.local(8, 8)}});
    if (auto const polled = next(a.send_cq); polled.opcode == IBV_WC_RECV) {
      EXPECT_EQ(polled.wr_id, received++);
    }
  }
  EXPECT_EQ(received, messages);
}

}  // namespace
}  // namespace verbs
