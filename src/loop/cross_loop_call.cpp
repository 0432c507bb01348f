#include <verbena/cancellation.h>
#include <verbena/loop_thread.h>

#include <future>

#include "base/errors.h"
#include "base/impl_of.h"
#include "loop/reactor.h"

namespace verbena::detail {
namespace {

// What a task on another loop shares with its caller.
struct cross_loop_call {
  std::stop_source stop;
  std::exception_ptr failure;
  event done;
  std::promise<void> ended;
};

task<void> carry_out(task<void> work, std::shared_ptr<cross_loop_call> shared) {
  try {
    co_await with_stop_token(shared->stop.get_token(), std::move(work));
  } catch (...) {
    shared->failure = std::current_exception();
  }
  shared->ended.set_value();
  shared->done.set();
}

// The work refers to the caller's frame, so even a frame that is being destroyed waits for it. The other
// loop may be waiting for this one just so, and then only a turn here can end either wait.
struct call_guard {
  ~call_guard() {
    using namespace std::chrono_literals;
    if (ended.wait_for(0s) == std::future_status::ready) return;
    stop.request_stop();
    auto *const here = reactor::current();
    if (here == nullptr) ended.wait();
    if (here == nullptr) return;
    bool const did_await = here->awaits_another_loop.exchange(true);
    for (int waits = 1; ended.wait_for(100us) != std::future_status::ready; ++waits) {
      here->serve_while_blocked();
      if (waits > waits_before_turning && target.awaits_another_loop) here->turn_while_blocked();
    }
    here->awaits_another_loop = did_await;
  }

  static constexpr int waits_before_turning = 100;

  reactor &target;
  std::stop_source &stop;
  std::future<void> ended;
};

}  // namespace

void block_on_loop(loop &target, task<void> work) {
  impl_of(target).refuse_if_inherited();
  if (reactor::current() != nullptr || impl_of(target).on_own_thread()) {
    throw failure(
        errno_code(EDEADLK),
        "sync_wait would block a loop's own thread: await run_on in a task, or call loop::run outside one");
  }
  auto const shared = std::make_shared<cross_loop_call>();
  auto const ended = shared->ended.get_future();
  target.spawn(carry_out(std::move(work), shared));
  ended.wait();
  if (shared->failure) std::rethrow_exception(std::exchange(shared->failure, nullptr));
}

task<void> call_on_loop(loop &target, task<void> work) {
  impl_of(target).refuse_if_inherited();
  if (&target == loop::current()) co_return co_await std::move(work);
  auto const shared = std::make_shared<cross_loop_call>();
  auto ended = shared->ended.get_future();
  target.spawn(carry_out(std::move(work), shared));
  call_guard const guard{impl_of(target), shared->stop, std::move(ended)};
  auto const waited = co_await as_result(shared->done.wait());
  if (!waited) {
    shared->stop.request_stop();
    co_await uncancellable(shared->done.wait());
  }
  try {
    if (shared->failure) std::rethrow_exception(std::exchange(shared->failure, nullptr));
  } catch (error const &failed) {
    // A stop request cannot say that it came from a deadline.
    if (waited || failed.code() != std::errc::operation_canceled) throw;
    throw error(waited.error().code(), failed.what(),
                failed.may_have_taken_effect() ? error::effect::possible : error::effect::none);
  }
}

}  // namespace verbena::detail
