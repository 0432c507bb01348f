#include "support/library.h"
#include "support/process.h"

namespace toolbox_test {

using namespace std::chrono_literals;
using namespace support;
using namespace verbena;

TASK_TEST(Semaphore, ServesInOrderAndLetsNobodyPass) {
  semaphore units(3);
  std::vector<std::size_t> served;
  auto const take = [&](std::size_t count) -> task<void> {
    co_await units.acquire(count);
    served.push_back(count);
  };
  scope tasks;
  for (std::size_t const count : {2U, 3U, 1U}) tasks.spawn(take(count));
  co_await sleep_for(1ms);
  EXPECT_THAT(served, testing::ElementsAre(2));
  EXPECT_FALSE(units.try_acquire());
  units.release(3);
  co_await tasks.join();
  EXPECT_THAT(served, testing::ElementsAre(2, 3, 1));
  EXPECT_EQ(units.available(), 0U);
}

TASK_TEST(Semaphore, ACancelledWaitTakesNothingAndLetsThoseBehindItGoOn) {
  semaphore units(1);
  auto const [why, behind] =
      co_await when_all(failure_of(with_timeout(1ms, units.acquire(2))), units.acquire());
  EXPECT_EQ(why.code(), std::errc::timed_out);
  EXPECT_EQ(units.available(), 0U);
}

TASK_TEST(Semaphore, GetsBackWhatADestroyedWaiterOrAFailedCombinatorWasGiven) {
  semaphore units(0);
  {
    scope doomed;
    doomed.spawn(units.acquire(2));
    co_await sleep_for(1ms);
    units.release(2);
  }
  EXPECT_EQ(units.available(), 2U);
  co_await failure_of(with_timeout(1ms, when_all(units.acquire(), sleep_for(1h))));
  EXPECT_EQ(units.available(), 2U);
}

TEST(Semaphore, ServesALongQueueOfCallbacksWithoutALoop) {
  constexpr int count = 200'000;
  semaphore turn(0);
  int served = 0;
  for (int each = 0; each < count; ++each)
    start(turn.acquire(), [&](auto const & /*acquired*/) { ++served, turn.release(); });
  turn.release();
  EXPECT_EQ(served, count);
}

TEST(Semaphore, ResumesACallbackInsideAReleaseByAnothersCallback) {
  semaphore first(0);
  semaphore second(0);
  bool has_second = false;
  std::optional<bool> had_it_then;
  start(second.acquire(), [&](auto const & /*acquired*/) { has_second = true; });
  start(first.acquire(), [&](auto const & /*acquired*/) { second.release(), had_it_then = has_second; });
  first.release();
  EXPECT_EQ(had_it_then, true);
}

TASK_TEST(Semaphore, KeepsTasksOfSeveralLoopsApart) {
  semaphore turn(1);
  int count = 0;
  auto const add = [&]() -> task<void> {
    for (int round = 0; round < 500; ++round) {
      co_await turn.acquire();
      semaphore::permit const held(turn);
      auto const before = count;
      co_await yield();
      count = before + 1;
    }
  };
  loop_thread other;
  co_await when_all(add(), add(), run_on(other.loop(), add()));
  EXPECT_EQ(count, 1500);
}

TEST(SyncWait, GivesTheValueOrTheErrorOfWorkOnAnotherLoop) {
  loop_thread other;
  auto const where = []() -> task<loop *> { co_return loop::current(); };
  EXPECT_EQ(sync_wait(other.loop(), where()), &other.loop());
  EXPECT_THAT([&] { sync_wait(other.loop(), with_timeout(1ms, sleep_for(1h))); },
              refuses_with(std::errc::timed_out, "sleep"));
}

TASK_TEST(SyncWait, IsRefusedInsideALoop) {
  EXPECT_THAT([] { sync_wait(*loop::current(), yield()); },
              refuses_with(std::errc::resource_deadlock_would_occur, "run_on"));
  co_return;
}

TASK_TEST(Signalled, WakesEveryWaiterAndThenPutsTheActionBack) {
  auto const raise_it = []() -> task<void> {
    raise(SIGUSR1);
    co_return;
  };
  co_await when_all(signalled(SIGUSR1), signalled(SIGUSR1), raise_it());
  EXPECT_EQ((co_await failure_of(with_timeout(a_moment, signalled(SIGUSR1)))).code(), std::errc::timed_out);
  struct sigaction now{};
  sigaction(SIGUSR1, nullptr, &now);
  EXPECT_EQ(now.sa_handler, SIG_DFL);
  EXPECT_THAT(co_await failure_of(signalled(SIGKILL)),
              fails_with(std::errc::invalid_argument, "cannot be awaited"));
}

TASK_TEST(Signalled, WakesEachOfTwoLoopingWaitersOnce) {
  int wakes = 0;
  auto const count = [&]() -> task<void> {
    for (;; ++wakes) co_await signalled(SIGUSR1);
  };
  auto const raise_it = []() -> task<void> {
    raise(SIGUSR1);
    co_await sleep_for(a_moment);
  };
  co_await when_any(count(), count(), raise_it());
  EXPECT_EQ(wakes, 2);
}

TASK_TEST(Signalled, IsNotWokenByAForkedChildsSignal) {
  auto const end_a_child = []() -> task<void> {
    child signalled_child([](line & /*parent*/) { raise(SIGUSR1); });
    std::ignore = signalled_child.passed();  // Waits for it.
    co_await sleep_for(a_moment);
  };
  EXPECT_EQ((co_await when_any(signalled(SIGUSR1), end_a_child())).index, 1U);
}

}  // namespace toolbox_test
