#pragma once

#include <exception>
#include <thread>

#include <verbena/event.h>
#include <verbena/loop.h>

namespace verbena {

/// A loop on a thread of its own. Give it work with `loop().spawn(...)` or `run_on`.
class loop_thread {
 public:
  /// An exception that a spawned task lets out cancels the loop's other tasks, but the loop goes on.
  /// `on_failure` hears of it at once, on the loop's thread, and must not throw. By default it is printed
  /// to the standard error.
  explicit loop_thread(loop_options options = {}, std::function<void(std::exception_ptr)> on_failure = {});
  loop_thread(loop_thread const &) = delete;
  /// Cancels the loop's tasks, and waits for them and the thread. So it must not be called on that thread.
  ~loop_thread();

  verbena::loop &loop() { return loop_; }

  /// As the destructor, and then throws the first exception that a spawned task let out.
  void stop();

 private:
  void serve();
  void end();

  verbena::loop loop_;
  event stopping_;
  std::exception_ptr failure_;
  std::thread thread_;
};

namespace detail {

task<void> call_on_loop(loop &target, task<void> work);
void block_on_loop(loop &target, task<void> work);

}  // namespace detail

/// Runs `work` on another loop, and resumes the caller on its own with the value or the exception.
/// Cancellation follows it there. Something must run `target` until the work has ended.
template <awaitable Work>
task<awaited_t<Work>> run_on(loop &target, Work work) {
  std::optional<value_t<awaited_t<Work>>> value;
  co_await detail::call_on_loop(target, detail::store(std::move(work), value));
  co_return static_cast<awaited_t<Work>>(std::move(*value));
}

/// The same for a thread that runs no task: blocks it until `work` has ended there. Throws `EDEADLK` inside a
/// loop, which it would hold up.
template <awaitable Work>
awaited_t<Work> sync_wait(loop &target, Work work) {
  std::optional<value_t<awaited_t<Work>>> value;
  detail::block_on_loop(target, detail::store(std::move(work), value));
  return static_cast<awaited_t<Work>>(std::move(*value));
}

}  // namespace verbena
