#include "fixture.h"

namespace channels {
namespace {

// This is what gives the other tests their force.
TASK_TEST(Credits, AreAllThatKeepsTheseQpsFromRnr) {
  support::expected_mistake const no_receive("no-receive");
  auto const ends = co_await connected(never_retrying);
  EXPECT_EQ(co_await code_of(ends.near->send("x", 1)), verbena::completion_code(IBV_WC_RNR_RETRY_EXC_ERR));
}

TASK_TEST(Credits, LetAWriterBeExactlyOneWindowAhead) {
  auto ends = co_await opened({.window = 4});
  co_await fill_window(ends.near);
  for (unsigned number = 0; number < ends.near.limits().window; ++number) {
    EXPECT_THAT(co_await failure_of(with_timeout(a_moment, ends.near.send("too many"))),
                fails_with(timed_out, "window"));
    EXPECT_EQ(co_await next_text(ends.far), std::to_string(number));
    // The reader is in no recv now, and the credit comes all the same.
    co_await ends.near.send("one more");
  }
}

TASK_TEST(Credits, ComeBackThroughAFullWindow) {
  auto ends = co_await opened({.window = 1});
  co_await fill_window(ends.far);
  for (std::size_t const size : {std::size_t{1}, large, std::size_t{1}})
    co_await carry(ends.near, ends.far, size);
  co_await empty_window(ends.near);
}

task<void> send_stream_at_once(channel &from, unsigned count) {
  verbena::scope tasks;
  for (unsigned number = 0; number < count; ++number)
    tasks.spawn(send_noise(from, size_in_stream(number), number));
  co_await tasks.join();
}

task<void> expect_stream_unevenly(channel &at, unsigned count, unsigned seed) {
  std::minstd_rand random(seed);
  for (unsigned number = 0; number < count; ++number) {
    co_await take_turns(random() % 4);
    co_await expect_noise(at, size_in_stream(number), number);
  }
}

TASK_TEST(Credits, KeepBothDirectionsFlowingWhenSaturated) {
  constexpr unsigned count = 300;
  for (std::uint32_t const window : {1U, 2U, 3U, 16U}) {
    auto ends = co_await opened({.small = 64, .window = window});
    co_await when_all(send_stream(ends.near, count), send_stream_at_once(ends.far, count),
                      expect_stream_unevenly(ends.near, count, window),
                      expect_stream_unevenly(ends.far, count, window + 1));
  }
}

task<void> send_then_recv(channel &end, unsigned count) {
  for (unsigned number = 0; number < count; ++number) {
    co_await send_noise(end, number % 50, number);
    co_await expect_noise(end, number % 50, number);
  }
}

TASK_TEST(Credits, ReachEndsThatAreBothInASend) {
  auto ends = co_await opened({.window = 1});
  co_await when_all(send_then_recv(ends.near, 300), send_then_recv(ends.far, 300));
}

TEST(SendsThatHaveEnded, ArriveWithoutTheirLoopThroughAShallowQueue) {
  constexpr channel_options wide{.window = 8};
  constexpr verbena::qp_options shallow{.send_depth = 1};
  auto ends = verbena::run(opened_on(verbena::run(connected(shallow)), wide, wide));
  verbena::run(with_timeout(support::deadline, fill_window(ends.near)));
  verbena::run(with_timeout(support::deadline, empty_window(ends.far)));
}

TEST(Credits, ThatArriveBetweenTwoLoopsAreNotLost) {
  auto ends = verbena::run(opened({.window = 1}));
  auto const &near = *ends.near.qp_ptr();
  verbena::run(fill_window(ends.near));
  verbena::run(with_timeout(support::deadline, empty_window(ends.far)));
  for (auto const end = verbena::clock::now() + a_moment; verbena::clock::now() < end;) {
    ibv_wc none;
    EXPECT_FALSE(near.send_cq_ptr()->poll(none));
  }
  auto const go_on = [&]() -> task<void> {
    // It is not the channel that gives the CQ to this loop.
    near.send_cq_ptr()->attach();
    co_await carry(ends.near, ends.far, 3);
  };
  verbena::run(with_timeout(support::deadline, go_on()));
}

}  // namespace
}  // namespace channels
