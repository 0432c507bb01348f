#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

#include <verbena/result.h>
#include <verbena/task.h>

namespace verbena {

/// What a loop does when there is nothing to do.
enum class waiting {
  adaptive,   ///< Spin for a moment while that pays, then sleep.
  busy_poll,  ///< Never sleep. Needs a core of its own.
  sleep,      ///< Sleep on the completion channels at once.
};

/// How a `loop` trades processor time for latency.
struct loop_options {
  verbena::waiting waiting = waiting::adaptive;
  /// The longest that an adaptive loop spins.
  std::chrono::nanoseconds spin = std::chrono::microseconds(100);
};

namespace detail {

struct impl_access;

template <awaitable Work>
task<void> store(Work work, std::optional<value_t<awaited_t<Work>>> &into) {
  if constexpr (std::is_void_v<awaited_t<Work>>) {
    co_await Work(std::move(work));
    into.emplace();
  } else {
    into.emplace(co_await Work(std::move(work)));
  }
}

template <awaitable Work>
task<void> discard(Work work) {
  static_cast<void>(co_await std::move(work));
}

void spawn_here(task<void> work);

}  // namespace detail

/// Runs tasks, timers and completion queues on one thread. For more cores, use more loops.
class loop {
 public:
  explicit loop(loop_options options = {});
  loop(loop const &) = delete;
  /// Cancels the tasks that are left, and runs until they have ended and every closing QP has drained.
  ~loop();

  /// The loop that is running the caller, or null.
  static loop *current() noexcept;

  /// Runs until `work` and every spawned task have ended. The first of them to throw cancels the rest, and
  /// its exception comes out of here.
  template <awaitable Work>
  awaited_t<Work> run(Work work) {
    std::optional<value_t<awaited_t<Work>>> value;
    run_with(detail::store(std::move(work), value));
    return static_cast<awaited_t<Work>>(std::move(*value));
  }

  /// Adds a task to the loop's own scope, which `run` joins. From any thread.
  template <awaitable Work>
  void spawn(Work work) {
    spawn_task(detail::discard(std::move(work)));
  }

  /// Calls `function` on the loop's next turn. From any thread. If it throws, that is as for a spawned task.
  void post(std::function<void()> function);

  /// Cancels every task of the loop. From any thread.
  void cancel();

  /// @name Inside another event loop
  /// Wait until `fd()` is readable, call `step()` a bounded number of times or until it gives false, then
  /// call `prepare_to_sleep()`.
  /// @{

  /// It belongs to the loop: do not read or close it.
  int fd() const noexcept;
  /// One turn, without blocking. Tells whether it did anything. Throws a failed task's exception, once the
  /// other tasks have ended.
  bool step();
  /// Arranges for `fd()` to become readable when there is work. Gives false if there is some already, and
  /// then `fd()` is readable now.
  bool prepare_to_sleep();
  /// Whether a task, or work from another thread, has yet to end. On the loop's thread.
  bool has_tasks() const;
  /// @}

 private:
  friend detail::impl_access;
  void run_with(task<void> work);
  void spawn_task(task<void> work);

  std::unique_ptr<detail::reactor> impl_;
};

/// Runs `work` on a loop of its own, on this thread.
template <awaitable Work>
awaited_t<Work> run(Work work, loop_options options = {}) {
  return loop(options).run(std::move(work));
}

/// Adds a task to the current loop's own scope, which `run` joins. Throws `EPERM` outside a loop.
template <awaitable Work>
void spawn(Work work) {
  detail::spawn_here(detail::discard(std::move(work)));
}

}  // namespace verbena
