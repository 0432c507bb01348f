#include "support/library.h"

// An operation that is alone on its loop polls for its own completion, and its caller need not suspend.
namespace {

using namespace std::chrono_literals;
using verbena::task;

task<void> read_until(bool const &done, support::ends ends) {
  auto const target = ends.target(8);
  auto const buffer = ends.buffer(8);
  while (!done) co_await ends.near->read(target->remote(), buffer->slice());
}

task<void> set_later(bool &flag) {
  co_await verbena::sleep_for(2ms);
  flag = true;
}

task<void> set_on_message(bool &flag, verbena::qp &receiver) {
  EXPECT_EQ((co_await receiver.receive()).text(), "stop");
  flag = true;
}

task<void> send_later(verbena::qp &sender) {
  co_await verbena::sleep_for(2ms);
  co_await sender.send("stop", 4);
}

}  // namespace

TASK_TEST(EndlessReads, LetATimerFire) {
  bool done = false;
  co_await when_all(read_until(done, co_await support::connected()), set_later(done));
  EXPECT_TRUE(done);
}

TASK_TEST(EndlessReads, LetAnotherThreadBeHeard) {
  auto const ends = co_await support::connected();
  bool done = false;
  std::jthread const other([&done, &here = *verbena::loop::current()] {
    std::this_thread::sleep_for(2ms);
    here.post([&done] { done = true; });
  });
  co_await read_until(done, ends);
  EXPECT_TRUE(done);
}

TASK_TEST(EndlessReads, LetAnotherQpsMessageThrough) {
  auto const ends = co_await support::connected();
  auto const others = co_await support::connected();
  bool done = false;
  co_await when_all(read_until(done, ends), set_on_message(done, *others.far), send_later(*others.near));
  EXPECT_TRUE(done);
}

TEST(EndlessReads, DoNotKeepAStepFromReturning) {
  verbena::loop stepped;
  auto const ends = stepped.run(support::connected());
  bool done = false;
  stepped.spawn(read_until(done, ends));
  for (int step = 0; step < 1000; ++step) stepped.step();
  EXPECT_TRUE(stepped.has_tasks());
  done = true;
  while (stepped.has_tasks()) stepped.step();
}
