#include <atomic>
#include <list>
#include <thread>

#include "cm/fixture.h"
#include "support/process.h"

namespace cm {
namespace {

// Forks for as long as another thread is in the process's first call. Exits with 0 if every child could
// then make a call of its own.
[[noreturn]] void fork_during_the_first_call() {
  enum class phase { starting, started, calling, called };
  std::atomic<phase> now = phase::starting;
  std::thread caller([&] {
    now = phase::started;
    while (now != phase::calling) std::this_thread::yield();
    rdma_create_event_channel();
    now = phase::called;
    // A thread that ends holds a sanitizer's locks.
    now.wait(phase::called);
  });
  while (now != phase::started) std::this_thread::yield();
  now = phase::calling;
  std::list<support::child> children;
  while (now == phase::calling && children.size() < 16) {
    children.emplace_back([](support::line &) {
      alarm(30);
      channel const own;
    });
  }
  _exit(std::ranges::all_of(children, &support::child::passed) ? 0 : 1);
}

TEST(first_call, a_child_that_is_forked_meanwhile_can_use_the_cm) {
  // This style starts the program afresh, where no call has been made.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (int round = 0; round < 10 && !HasFailure(); ++round)
    EXPECT_EXIT(fork_during_the_first_call(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace cm
