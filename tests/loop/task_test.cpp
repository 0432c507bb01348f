#include <numeric>

#include "support/library.h"

namespace {

using namespace std::chrono_literals;
using verbena::task;

task<int> ready(int value) { co_return value; }

task<int> after_a_turn(int value) {
  co_await verbena::yield();
  co_return value;
}

task<void> throwing() {
  co_await verbena::yield();
  throw std::domain_error("thrown");
}

task<void> note(std::vector<int> &notes, int value) {
  notes.push_back(value);
  co_return;
}

task<void> note_after(std::chrono::milliseconds delay, std::vector<int> &notes, int value) {
  co_await verbena::sleep_for(delay);
  notes.push_back(value);
}

}  // namespace

TEST(Task, DoesNothingUntilItIsAwaited) {
  std::vector<int> notes;
  auto lazy = note(notes, 1);
  EXPECT_TRUE(notes.empty());
  verbena::run(std::move(lazy));
  EXPECT_EQ(notes, std::vector{1});
}

TEST(Task, GivesItsValueOrItsExceptionToRun) {
  EXPECT_EQ(verbena::run(after_a_turn(7)), 7);
  EXPECT_THROW(verbena::run(throwing()), std::domain_error);
}

TEST(Task, MayGiveAMoveOnlyValue) {
  auto const make = []() -> task<std::unique_ptr<int>> { co_return std::make_unique<int>(3); };
  EXPECT_EQ(*verbena::run(make()), 3);
}

TASK_TEST(Task, AMillionThatEndAtOnceUseNoStack) {
  int sum = 0;
  for (int round = 0; round < 1'000'000; ++round) sum += co_await ready(1);
  EXPECT_EQ(sum, 1'000'000);
}

TASK_TEST(Task, CannotBeAwaitedTwice) {
  auto once = ready(1);
  co_await once;
  EXPECT_THROW(co_await once, std::logic_error);
}

TEST(Task, ThatIsAssignedToDestroysItsOldCoroutine) {
  auto const hold = [](std::shared_ptr<int> /*held*/) -> task<void> { co_return; };
  auto const held = std::make_shared<int>();
  auto first = hold(held);
  auto second = hold(nullptr);
  first = std::move(second);
  EXPECT_EQ(held.use_count(), 1);
}

TEST(Result, GivesItsValueWhenConstOrTemporary) {
  auto const make = []() -> task<std::unique_ptr<int>> { co_return std::make_unique<int>(3); };
  auto const kept = verbena::run(verbena::as_result(make()));
  EXPECT_EQ(kept->get(), (*kept).get());
  auto const moved = verbena::run(verbena::as_result(make())).value();
  EXPECT_EQ(*moved, 3);
}

TEST(Result, ThatFailedThrowsForItsValue) {
  auto const failed = verbena::run(verbena::as_result(verbena::readable(-1)));
  EXPECT_THAT([&] { return *failed; }, support::refuses_with(std::errc::bad_file_descriptor, "-1"));
}

TEST(Loop, RunJoinsWhatWasSpawned) {
  std::vector<int> notes;
  auto const main = [&]() -> task<void> {
    verbena::spawn(note_after(2ms, notes, 2));
    notes.push_back(1);
    co_return;
  };
  verbena::run(main());
  EXPECT_EQ(notes, (std::vector{1, 2}));
}

TEST(Loop, ASpawnedTaskThatThrowsCancelsTheRestAndComesOutOfRun) {
  auto const main = []() -> task<void> {
    verbena::spawn(throwing());
    co_await verbena::sleep_for(1h);
  };
  EXPECT_THROW(verbena::run(main()), std::domain_error);
}

TEST(Loop, CanRunAgainAfterAFailure) {
  verbena::loop loop;
  EXPECT_THROW(loop.run(throwing()), std::domain_error);
  EXPECT_EQ(loop.run(after_a_turn(1)), 1);
}

TEST(Loop, RefusesToRunInsideItself) {
  verbena::loop loop;
  auto const nested = [&]() -> task<void> {
    loop.run(ready(1));
    co_return;
  };
  EXPECT_THROW(loop.run(nested()), std::logic_error);
}

TEST(Loop, SpawningWithNoLoopSaysSo) {
  EXPECT_THAT([] { verbena::spawn(ready(1)); },
              testing::ThrowsMessage<verbena::error>(testing::HasSubstr("verbena::run")));
}

TEST(Timers, FireInOrderOfTheirTimesWhicheverAreCancelled) {
  std::vector<int> fired;
  std::vector<int> expected;
  auto const wake_at = [&](verbena::clock::time_point due, int rank) -> task<void> {
    co_await verbena::sleep_until(due);
    EXPECT_GE(verbena::clock::now(), due);
    fired.push_back(rank);
  };
  auto const main = [&]() -> task<void> {
    std::vector<int> ranks(300);
    std::iota(ranks.begin(), ranks.end(), 0);
    std::ranges::shuffle(ranks, std::mt19937(1));
    auto const start = verbena::clock::now() + 10ms;
    verbena::scope kept;
    verbena::scope dropped;
    for (int const rank : ranks) {
      rank % 3 == 0 ? dropped.spawn(wake_at(start + 1h - rank * 1s, -1))
                    : kept.spawn(wake_at(start + rank * 10us, rank));
      if (rank % 3 != 0) expected.push_back(rank);
    }
    co_await verbena::yield();
    dropped.cancel();
    co_await dropped.join();
    co_await kept.join();
  };
  verbena::run(main());
  std::ranges::sort(expected);
  EXPECT_EQ(fired, expected);
}

TASK_TEST(Timers, FireWhileTheLoopIsNeverIdle) {
  auto const spin = []() -> task<void> {
    while (true) co_await verbena::yield();
  };
  EXPECT_EQ((co_await support::failure_of(verbena::with_timeout(1ms, spin()))).code(), std::errc::timed_out);
}

TASK_TEST(Timers, TheLongestDurationDoesNotOverflow) {
  EXPECT_EQ(co_await verbena::with_timeout(std::chrono::hours::max(), after_a_turn(1)), 1);
}

namespace condition {

int rounds = 0;

verbena::task<bool> goes_on() { co_return rounds < 3; }

verbena::task<void> count() {
  while (co_await goes_on()) ++rounds;
}

TEST(Task, ThatAwaitsInAConditionRunsOrNamesTheCompiler) {
  try {
    verbena::run(count());
    EXPECT_EQ(rounds, 3);
  } catch (std::logic_error const &failure) {
    EXPECT_THAT(failure.what(), testing::ContainsRegex("g[+][+] 12.*give it one"));
    EXPECT_EQ(rounds, 0);
  }
}

}  // namespace condition
