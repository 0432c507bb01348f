#include "fixture.h"

namespace channels {
namespace {

TASK_TEST(Opening, SettlesOnTheSmallerOfEachLimit) {
  auto const ends = co_await opened({.longest = 5000, .small = 1000, .window = 1},
                                    {.longest = 9000, .small = 100, .window = 9});
  for (auto const &limits : {ends.near.limits(), ends.far.limits()}) {
    EXPECT_EQ(limits.longest, 5000U);
    EXPECT_EQ(limits.small, 100U);
    EXPECT_EQ(limits.window, 1U);
  }
}

TASK_TEST(Opening, WaitsForALatePeer) {
  auto const ends = co_await connected();
  auto [near, far] = co_await when_all(channel::open(ends.near), after_a_moment(channel::open(ends.far)));
  co_await carry(near, far, large);
}

task<void> open_into(std::optional<channel> &into, std::shared_ptr<verbena::qp> link) {
  into = co_await channel::open(link);
}

TASK_TEST(Opening, WhileConnectingSparesEvenTheHelloAnRnr) {
  for (auto const via : {verbena::via::rdma_cm, verbena::via::tcp}) {
    auto const device = std::make_shared<verbena::device>();
    auto const near_cq = std::make_shared<verbena::cq>(device);
    auto const far_cq = std::make_shared<verbena::cq>(device);
    std::optional<channel> near;
    std::optional<channel> far;
    verbena::scope openers;
    auto listener = co_await verbena::listen("127.0.0.1:0", {.via = via, .cq = far_cq, .qp = never_retrying});
    listener.on_request(
        [&](verbena::connection_request &request) { openers.spawn(open_into(far, request.qp)); });
    auto connecting = verbena::connect(listener.address(), {.via = via, .cq = near_cq, .qp = never_retrying},
                                       [&](auto const &link) { openers.spawn(open_into(near, link)); });
    co_await std::move(connecting);
    co_await openers.join();
    co_await carry(*near, *far, 10);
  }
}

TASK_TEST(Opening, RefusesOptionsOutOfRangeAndLeavesTheQpAlone) {
  auto const ends = co_await connected();
  for (channel_options const options :
       {channel_options{.window = 0}, {.window = 4097}, {.small = 63}, {.small = 2 << 20}})
    EXPECT_THAT(co_await failure_of(channel::open(ends.near, options)),
                fails_with(invalid, "the ranges are"));
  EXPECT_THAT(co_await failure_of(channel::open(nullptr)), fails_with(invalid, "null"));
  co_await when_all(channel::open(ends.near), channel::open(ends.far));
}

TASK_TEST(Opening, RefusesAQpWhoseReceivesAreInUse) {
  auto const ends = co_await connected();
  co_await failure_of(with_timeout(1ms, ends.near->receive()));
  EXPECT_THAT(co_await failure_of(channel::open(ends.near)), fails_with(invalid, "receive()"));
}

TASK_TEST(Opening, RefusesAQpThatHasUsedReceiveThoughNoneIsPosted) {
  auto const ends = co_await connected({.ahead = 0});
  co_await when_all(ends.near->receive(), ends.far->send("x", 1));
  EXPECT_THAT(co_await failure_of(channel::open(ends.near)), fails_with(invalid, "receive()"));
  EXPECT_FALSE(ends.near->failure().has_value());
}

TASK_TEST(Opening, ThatTimesOutClosesTheQp) {
  auto const ends = co_await connected();
  EXPECT_EQ(co_await code_of(with_timeout(a_moment, channel::open(ends.near))), timed_out);
  EXPECT_EQ(co_await ends.near->closed(), errc::closed);
}

TASK_TEST(Opening, FailsWhenThePeerLeaves) {
  auto ends = co_await connected();
  co_await ends.far->close();
  co_await ends.near->closed();
  EXPECT_THAT(co_await failure_of(channel::open(ends.near)),
              fails_with(errc::peer_lost, "opening a channel"));
}

TASK_TEST(Opening, ThatIsDestroyedOnAnotherLoopClosesTheQp) {
  auto const ends = co_await connected();
  verbena::loop_thread other;
  auto const abandon = [&]() -> task<void> {
    verbena::scope doomed;
    doomed.spawn(channel::open(ends.near));
    co_await verbena::yield();
    std::this_thread::sleep_for(a_moment);  // The owner makes the channel meanwhile.
  };
  co_await verbena::run_on(other.loop(), abandon());
  co_await ends.near->close();
  EXPECT_EQ(ends.near->native_handle(), nullptr);
}

TASK_TEST(AnotherLoop, OpensUsesAndClosesAChannelAllTheSame) {
  auto const ends = co_await connected();
  verbena::loop_thread other;
  auto const visit = [&]() -> task<void> {
    auto both = co_await opened_on(ends, {}, {});
    co_await carry(both.near, both.far, 10);
    co_await carry(both.far, both.near, large);
    EXPECT_EQ(co_await code_of(with_timeout(2ms, both.near.recv())), timed_out);
    co_await when_all(both.near.close(), both.far.close());
  };
  co_await verbena::run_on(other.loop(), visit());
}

}  // namespace
}  // namespace channels
