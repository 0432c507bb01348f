#include <poll.h>

#include <future>

#include "support/by_hand.h"

namespace {

using namespace std::chrono_literals;
using support::by_hand;
using verbena::task;
using verbena::waiting;

task<void> count_up(verbena::qp &through, verbena::remote_mr counter, int times) {
  auto const home = std::this_thread::get_id();
  for (std::uint64_t old = 0; times != 0; --times) {
    co_await through.fetch_and_add(counter, &old, sizeof old, 1);
    EXPECT_EQ(std::this_thread::get_id(), home);
  }
}

task<void> echo(verbena::qp &through, int times) {
  for (int number = 0; times != 0; --times) {
    co_await through.recv(&number, sizeof number);
    co_await through.send(&number, sizeof number);
  }
}

task<void> ping(verbena::qp &through, int times) {
  for (int number = 0, echoed = -1; number < times; ++number) {
    co_await through.send(&number, sizeof number);
    co_await through.recv(&echoed, sizeof echoed);
    EXPECT_EQ(echoed, number);
  }
}

class EachPolicy : public testing::TestWithParam<waiting> {};

}  // namespace

TEST_P(EachPolicy, CarriesAPingPongBetweenTwoThreads) {
  by_hand const ends;
  std::jthread const other([&] { verbena::run(echo(*ends.far, 50), {.waiting = GetParam()}); });
  verbena::run(ping(*ends.near, 50), {.waiting = GetParam()});
}

INSTANTIATE_TEST_SUITE_P(Waiting, EachPolicy,
                         testing::Values(waiting::adaptive, waiting::busy_poll, waiting::sleep));

TEST(Waiting, OnlyASolicitedMessageMakesTheDescriptorReadable) {
  constexpr int rounds = 10;
  by_hand const ends({}, {.wake = verbena::wake_on::solicited});
  verbena::loop sleeper;
  int received = 0;
  auto const receive = [&]() -> task<void> {
    for (; received < rounds + 2; ++received) co_await ends.far->receive();
  };
  sleeper.spawn(receive());
  auto const woken_within = [&](std::chrono::milliseconds limit) {
    pollfd asked{.fd = sleeper.fd(), .events = POLLIN};
    return poll(&asked, 1, static_cast<int>(limit.count())) == 1;
  };
  auto const fall_asleep = [&] {
    do sleeper.step();
    while (!sleeper.prepare_to_sleep());
  };

  // A device may wake a sleeper for nothing, but not every time.
  int wake_ups = 0;
  for (int round = 0; round < rounds; ++round) {
    fall_asleep();
    verbena::run(ends.near->send("a", 1));
    wake_ups += woken_within(1ms) ? 1 : 0;
  }
  EXPECT_LT(wake_ups, rounds);
  fall_asleep();
  verbena::run(ends.near->send("b", 1).solicited());
  EXPECT_TRUE(woken_within(support::deadline));
  while (received <= rounds) sleeper.step();
  fall_asleep();
  auto named = ends.near->send("c", 1);
  named.solicited();
  verbena::run(std::move(named));
  EXPECT_TRUE(woken_within(support::deadline));
  while (sleeper.has_tasks()) sleeper.step();
  EXPECT_EQ(received, rounds + 2);
}

TASK_TEST_NEEDING(atomics, Threads, OperationsFromOtherLoopsAreHandedOverAndResumeAtHome) {
  auto const ends = co_await support::connected();
  auto const counter = ends.target(8);
  verbena::loop_thread one;
  verbena::loop_thread two;
  co_await verbena::when_all(count_up(*ends.near, counter->remote(), 100),
                             verbena::run_on(one.loop(), count_up(*ends.near, counter->remote(), 100)),
                             verbena::run_on(two.loop(), count_up(*ends.near, counter->remote(), 100)));
  EXPECT_EQ(counter->as<std::uint64_t>()[0], 300);
}

TASK_TEST(Threads, AnOperationIsCancelledFromTheLoopThatAwaitsIt) {
  auto const ends = co_await support::connected();
  auto const sink = ends.reversed().buffer(8);
  verbena::loop_thread other;
  auto const harmless = co_await support::failure_of(
      verbena::run_on(other.loop(), verbena::with_timeout(support::a_moment, ends.near->receive())));
  EXPECT_FALSE(harmless.may_have_taken_effect());
  auto const posted = co_await support::failure_of(
      verbena::run_on(other.loop(), verbena::with_timeout(100ms, ends.far->recv(sink))));
  EXPECT_EQ(posted.code(), std::errc::timed_out);
}

TASK_TEST(Threads, AQpCanBeDroppedOnAnyThread) {
  auto ends = co_await support::connected();
  std::jthread([dropped = std::move(ends.near)] {}).join();
  EXPECT_EQ(co_await ends.far->closed(), verbena::errc::peer_closed);
}

TEST(Callbacks, WithNoDriverRunInsidePoll) {
  by_hand const ends;
  auto const target = ends.target(8);
  std::optional<std::uint32_t> written;
  verbena::start(ends.near->write(target->remote(), "abc", 3),
                 [&](verbena::result<std::size_t> outcome) { written = *outcome; });
  EXPECT_FALSE(written);
  for (ibv_wc raw{}; !written;) EXPECT_FALSE(ends.near_cq->poll(raw));
  EXPECT_EQ(written, 3);
}

TEST(Callbacks, RunOnAPollersThreadEvenIfStartedBeforeIt) {
  by_hand const ends;
  std::promise<std::string> received;
  std::promise<std::thread::id> sent_on;
  verbena::start(ends.far->receive(), [&](verbena::result<verbena::message> outcome) {
    received.set_value(std::string(outcome->text()));
  });
  verbena::cq_poller const receives(ends.far_receives);
  verbena::cq_poller const sends(ends.near_cq);
  verbena::start(ends.near->send("abc", 3), [&](verbena::result<std::size_t> const &) {
    sent_on.set_value(std::this_thread::get_id());
  });
  EXPECT_EQ(received.get_future().get(), "abc");
  EXPECT_NE(sent_on.get_future().get(), std::this_thread::get_id());
  EXPECT_THROW(verbena::cq_poller{ends.near_cq}, verbena::error);
}

TASK_TEST(Callbacks, StartedOnALoopRunThereAndGetErrorsAsValues) {
  auto const ends = co_await support::connected();
  verbena::event called;
  verbena::start(ends.near->write(verbena::remote_mr(), "x", 1),
                 [&](verbena::result<std::size_t> const &outcome) {
                   EXPECT_EQ(outcome.error().code(), verbena::errc::out_of_bounds);
                   called.set();
                 });
  co_await called.wait();
}

TEST(Pollers, ServeLoopsTooWithOneForEachCq) {
  by_hand const ends;
  verbena::cq_poller const receives(ends.far_receives);
  verbena::cq_poller const sends(ends.far_sends, {.waiting = waiting::sleep});
  verbena::run(verbena::when_all(echo(*ends.far, 50), ping(*ends.near, 50)));
  verbena::run(ends.far->close());
  EXPECT_EQ(ends.far->native_handle(), nullptr);
}
