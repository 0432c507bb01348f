#include <unistd.h>

#include "support/library.h"

namespace {

using namespace std::chrono_literals;
using support::failure_of;
using verbena::task;

task<int> value_after(std::chrono::milliseconds delay, int value) {
  co_await verbena::sleep_for(delay);
  co_return value;
}

task<int> fail_soon() {
  co_await verbena::yield();
  throw std::domain_error("thrown");
}

// Needs a further turn to clean up after it is cancelled.
task<void> slow_loser(bool &cleaned_up) {
  EXPECT_FALSE(co_await verbena::as_result(verbena::sleep_for(1h)));
  co_await verbena::uncancellable(verbena::sleep_for(2ms));
  cleaned_up = true;
}

task<void> hold(std::shared_ptr<int> /*held*/) { co_await verbena::sleep_for(1h); }

task<std::thread::id> thread_id() { co_return std::this_thread::get_id(); }

struct test_pipe {
  test_pipe() { EXPECT_EQ(pipe(ends.data()), 0); }
  ~test_pipe() {
    for (int const end : ends) close(end);
  }
  std::array<int, 2> ends{};
};

}  // namespace

TASK_TEST(WhenAll, GivesEveryValueInOrder) {
  auto const [one, nothing, two] =
      co_await verbena::when_all(value_after(3ms, 1), verbena::yield(), value_after(1ms, 2));
  EXPECT_EQ(one, 1);
  EXPECT_EQ(two, 2);
}

TASK_TEST(WhenAll, TakesARangeEvenAnEmptyOne) {
  std::vector<task<int>> tasks;
  EXPECT_TRUE((co_await verbena::when_all(tasks)).empty());
  for (int const value : {3, 1, 2}) tasks.push_back(value_after(value * 1ms, value));
  auto const values = co_await verbena::when_all(tasks);
  EXPECT_THAT(values, testing::ElementsAre(3, 1, 2));
}

TASK_TEST(WhenAll, AFailureCancelsTheRestAndWaitsForThem) {
  bool cleaned_up = false;
  EXPECT_THROW(co_await verbena::when_all(slow_loser(cleaned_up), fail_soon()), std::domain_error);
  EXPECT_TRUE(cleaned_up);
}

TASK_TEST(WhenAll, StartsNestedPartsDepthFirst) {
  std::string order;
  auto const note = [&](char letter) -> task<void> {
    order += letter;
    co_await verbena::yield();
  };
  co_await verbena::when_all(note('a'), verbena::when_all(note('b'), verbena::when_any(note('c'))),
                             note('d'));
  EXPECT_EQ(order, "abcd");
}

TASK_TEST(WhenAll, SaysThatAPartWhichSucceededTookEffect) {
  auto const failure = co_await failure_of(verbena::with_timeout(
      5ms, verbena::when_all(verbena::yield(), value_after(0ms, 1), verbena::sleep_for(1h))));
  EXPECT_THAT(failure, support::fails_with(std::errc::timed_out, "1 of the parts took effect"));
  EXPECT_TRUE(failure.may_have_taken_effect());
}

TASK_TEST(WhenAll, OfWaitsAloneHasNoEffect) {
  auto const failure = co_await failure_of(verbena::with_timeout(
      5ms, verbena::when_all(verbena::when_all(verbena::yield()), verbena::sleep_for(1h))));
  EXPECT_FALSE(failure.may_have_taken_effect());
}

TASK_TEST(Combinators, AndScopesGiveTheErrorThatHadAnEffect) {
  auto const harmful = []() -> task<void> {
    auto const waited = co_await verbena::as_result(verbena::sleep_for(1h));
    throw verbena::error(waited.error().code(), "it broke", verbena::error::effect::possible);
  };
  auto const both = [&](verbena::scope &tasks) -> task<void> {
    tasks.spawn(verbena::sleep_for(1h));
    tasks.spawn(harmful());
    co_await verbena::sleep_for(1h);
  };
  std::vector<task<void>> kinds;
  kinds.push_back(verbena::scoped(both));
  kinds.push_back(verbena::detail::discard(verbena::when_all(verbena::sleep_for(1h), harmful())));
  kinds.push_back(verbena::detail::discard(verbena::when_any(verbena::sleep_for(1h), harmful())));
  for (auto &each : kinds) {
    auto const failure = co_await failure_of(verbena::with_timeout(2ms, std::move(each)));
    EXPECT_THAT(failure, support::fails_with(std::errc::timed_out, "it broke"));
    EXPECT_TRUE(failure.may_have_taken_effect());
  }
}

TASK_TEST(WhenAny, GivesAValueThatCameAfterItsDeadline) {
  auto const first = co_await verbena::with_timeout(
      1ms, verbena::when_any(verbena::sleep_for(1h), verbena::uncancellable(value_after(5ms, 7))));
  EXPECT_EQ(first.index, 1);
  EXPECT_EQ(std::get<1>(first.values), 7);
}

TASK_TEST(WhenAny, GivesTheFirstAndWaitsForItsLosers) {
  bool cleaned_up = false;
  auto const first =
      co_await verbena::when_any(slow_loser(cleaned_up), value_after(1ms, 5), value_after(1h, 6));
  EXPECT_EQ(first.index, 1);
  EXPECT_EQ(std::get<1>(first.values), 5);
  EXPECT_FALSE(std::get<2>(first.values));
  EXPECT_TRUE(cleaned_up);
}

TASK_TEST(WhenAny, KeepsTheValueOfALoserThatSucceeded) {
  auto const at_once = []() -> task<int> { co_return 9; };
  auto const first = co_await verbena::when_any(at_once(), at_once());
  EXPECT_EQ(first.index, 0);
  EXPECT_EQ(std::get<1>(first.values), 9);
}

TASK_TEST(WhenAny, ThrowsIfTheFirstToEndThrew) {
  EXPECT_THROW(co_await verbena::when_any(value_after(1h, 1), fail_soon()), std::domain_error);
}

TASK_TEST(Deadline, ReachesThroughTasksAndCombinators) {
  bool cleaned_up = false;
  auto const failure = co_await failure_of(
      verbena::with_timeout(1ms, verbena::when_all(slow_loser(cleaned_up), value_after(1h, 1))));
  EXPECT_EQ(failure.code(), std::errc::timed_out);
  EXPECT_TRUE(cleaned_up);
}

TASK_TEST(Deadline, EndsWithItsAwaitableAndSparesTheCaller) {
  EXPECT_FALSE(co_await verbena::as_result(verbena::with_timeout(1ms, verbena::sleep_for(1h))));
  co_await verbena::with_timeout(10ms, verbena::yield());
  EXPECT_EQ(co_await value_after(15ms, 1), 1);
}

TASK_TEST(Deadline, AnOuterOneCutsAnInnerOneShort) {
  auto const failure =
      co_await failure_of(verbena::with_timeout(1ms, verbena::with_timeout(1h, verbena::sleep_for(1h))));
  EXPECT_EQ(failure.code(), std::errc::timed_out);
}

TASK_TEST(StopToken, CancelsFromAnotherThread) {
  std::stop_source source;
  std::jthread const stopper([&] {
    std::this_thread::sleep_for(2ms);
    source.request_stop();
  });
  auto const failure = co_await failure_of(verbena::with_stop_token(source.get_token(), value_after(1h, 1)));
  EXPECT_EQ(failure.code(), std::errc::operation_canceled);
}

TASK_TEST(StopToken, OneThatIsStoppedAlreadyCancelsAtOnce) {
  std::stop_source source;
  source.request_stop();
  EXPECT_FALSE(
      co_await verbena::as_result(verbena::with_stop_token(source.get_token(), verbena::sleep_for(1h))));
}

TASK_TEST(Scope, CancelEndsItsTasksQuietlyAndItCanBeUsedAgain) {
  bool cleaned_up = false;
  verbena::scope tasks;
  tasks.spawn(slow_loser(cleaned_up));
  tasks.spawn(value_after(1h, 1));
  tasks.cancel();
  co_await tasks.join();
  EXPECT_TRUE(cleaned_up);
  tasks.spawn(fail_soon());
  EXPECT_THROW(co_await tasks.join(), std::domain_error);
}

TASK_TEST(Scope, OneThatIsNotJoinedDestroysItsTasks) {
  auto const held = std::make_shared<int>();
  {
    verbena::scope tasks;
    tasks.spawn(hold(held));
    co_await verbena::yield();
    tasks.spawn(hold(held));
  }
  EXPECT_EQ(held.use_count(), 1);
}

TASK_TEST(Scope, AScopedBodyIsCancelledByItsTasksFailure) {
  auto const body = [](verbena::scope &tasks) -> task<void> {
    tasks.spawn(fail_soon());
    co_await verbena::sleep_for(1h);
  };
  EXPECT_THROW(co_await verbena::scoped(body), std::domain_error);
}

TASK_TEST(Descriptor, IsAwaitedUntilItIsReady) {
  test_pipe const line;
  co_await verbena::writable(line.ends[1]);
  EXPECT_FALSE(co_await verbena::as_result(verbena::with_timeout(2ms, verbena::readable(line.ends[0]))));
  auto const write_soon = [&]() -> task<void> {
    co_await verbena::sleep_for(1ms);
    EXPECT_EQ(write(line.ends[1], "x", 1), 1);
  };
  co_await verbena::when_all(verbena::readable(line.ends[0]), verbena::readable(line.ends[0]), write_soon());
}

TASK_TEST(Descriptor, AClosedOneIsAnError) {
  EXPECT_THAT(co_await failure_of(verbena::readable(-1)),
              support::fails_with(std::errc::bad_file_descriptor, "descriptor -1"));
}

TASK_TEST(OtherLoops, RunWorkThereAndResumeHere) {
  verbena::loop_thread other;
  auto const here = std::this_thread::get_id();
  EXPECT_NE(co_await verbena::run_on(other.loop(), thread_id()), here);
  EXPECT_EQ(std::this_thread::get_id(), here);
  EXPECT_THROW(co_await verbena::run_on(other.loop(), fail_soon()), std::domain_error);
}

TASK_TEST(OtherLoops, ADeadlineFollowsTheWorkAndWaitsForIt) {
  verbena::loop_thread other;
  bool cleaned_up = false;
  auto const failure = co_await failure_of(verbena::with_timeout(
      2ms, verbena::run_on(other.loop(), verbena::when_all(slow_loser(cleaned_up), value_after(1h, 1)))));
  EXPECT_EQ(failure.code(), std::errc::timed_out);
  EXPECT_TRUE(cleaned_up);
}

TASK_TEST(OtherLoops, AnEventWakesItsWaitersFromAnyThread) {
  verbena::loop_thread other;
  for (int round = 0; round < 200; ++round) {
    verbena::event ready;
    other.loop().post([&] { ready.set(); });
    co_await verbena::when_all(ready.wait(), ready.wait());
    EXPECT_TRUE(ready.is_set());
  }
}

TASK_TEST(OtherLoops, StopGivesTheFirstExceptionOfASpawnedTask) {
  verbena::loop_thread other;
  other.loop().spawn(fail_soon());
  co_await verbena::sleep_for(support::a_moment);
  EXPECT_THROW(other.stop(), std::domain_error);
}

TASK_TEST(OtherLoops, ATasksFailureIsHeardBeforeItsSiblingsHaveEnded) {
  verbena::event heard;
  verbena::event released;
  verbena::loop_thread other({}, [&](std::exception_ptr const &thrown) {
    EXPECT_THROW(std::rethrow_exception(thrown), std::domain_error);
    heard.set();
  });
  other.loop().spawn(verbena::uncancellable(released.wait()));
  other.loop().spawn(fail_soon());
  co_await heard.wait();
  released.set();
}

TASK_TEST(OtherLoops, ATasksFailureIsPrintedByDefault) {
  testing::internal::CaptureStderr();
  verbena::loop_thread other;
  verbena::event started;
  auto const fail = [&]() -> task<void> {
    started.set();
    throw std::domain_error("a\x1b[2J");
    co_return;
  };
  other.loop().spawn(fail());
  co_await started.wait();
  static_cast<void>(co_await verbena::as_result(verbena::run_on(other.loop(), verbena::yield())));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr(R"(threw "a\x1b[2J")"));
}
