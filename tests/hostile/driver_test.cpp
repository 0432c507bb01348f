#include <future>

#include "hostile/isolated.h"

// A CQ's driver comes and goes while operations are in flight.
namespace hostile {
namespace {

task<void> attach_to(std::shared_ptr<cq> completions) {
  completions->attach();
  co_return;
}

HOSTILE_TEST(Driver, ThatEndsLeavesItsCqToALoopThatWaitsOnIt) {
  rig const bench;
  auto const both = bench.pair();
  auto const target = both.target(5);
  loop_thread first;
  co_await run_on(first.loop(), attach_to(bench.completions));

  scope tasks;
  {
    soft_fault const held("hold-completions");
    tasks.spawn(both.near->write(target->remote(), "hello", 5));
    co_await sleep_for(a_moment);
    first.stop();
  }
  co_await tasks.join();
  EXPECT_EQ(std::string_view(target->as<char>().data(), 5), "hello");
}

TEST(Driver, ThatComesLateStillResumesThroughItsExecutor) {
  isolated([] {
    rig const bench;
    auto const unconnected = std::make_shared<qp>(bench.domain, bench.completions);
    std::error_code outcome;
    start(unconnected->send("hello", 5), [&](auto const &sent) { outcome = sent.error().code(); });

    std::promise<std::coroutine_handle<>> handed;
    cq_poller const poller(bench.completions, {}, [&](auto caller) { handed.set_value(caller); });
    auto const caller = handed.get_future().get();
    EXPECT_FALSE(outcome);
    caller.resume();
    EXPECT_EQ(outcome, errc::not_connected);
  });
}

TEST(Driver, OutsideItsStepsStillLetsAScopeBeCancelled) {
  loop foreign;
  std::optional<error> outcome;
  scope tasks;
  foreign.post([&] { tasks.spawn(keep_error(sleep_for(deadline), outcome)); });
  while (foreign.step()) {
  }
  tasks.cancel();
  while (!tasks.empty()) foreign.step();
  EXPECT_THAT(*outcome, fails_with(std::errc::operation_canceled, "a sleep"));
}

}  // namespace
}  // namespace hostile
