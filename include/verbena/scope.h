#pragma once

#include <exception>

#include <verbena/task.h>

namespace verbena {

/// Tasks that run side by side on one loop, and are joined. The first to throw cancels the others.
///
/// Destroying a scope that was not joined destroys its tasks where they stand. Their posted operations
/// fail their QPs, and the destructor blocks until the device has let go of their buffers.
class scope {
 public:
  class joining;

  scope() = default;
  scope(scope const &) = delete;
  ~scope();

  /// Starts `work` on the next turn of the current loop. Its value is dropped. Throws `EPERM` outside a loop.
  template <awaitable Work>
  void spawn(Work work) {
    adopt(launch(std::move(work)).promise());
  }

  /// Cancels every task, those spawned later too. `join()` does not report the errors that this causes.
  void cancel();

  /// Whether every task has ended.
  bool empty() const { return children_.empty(); }

  /// Waits for every task, then throws the first exception if there was one. The scope can then be used
  /// again. Cancelling the join cancels the tasks, and still waits for them.
  joining join();

 private:
  friend detail::reactor;

  struct child;
  struct membership : detail::link {};

  struct launched : std::coroutine_handle<child> {
    using promise_type = child;
  };

  struct child final : detail::fiber_promise, membership {
    struct first_turn final : detail::job {
      void run() override { frame.resume(); }
      std::coroutine_handle<> frame;
    };

    ~child();
    launched get_return_object() { return {std::coroutine_handle<child>::from_promise(*this)}; }
    std::suspend_always initial_suspend() const noexcept { return {}; }
    std::suspend_never final_suspend() const noexcept { return {}; }
    void return_void() const noexcept {}
    void unhandled_exception() const noexcept { parent->fail(std::current_exception()); }

    scope *parent = nullptr;
    detail::fiber chain;
    first_turn start;
  };

  // A parameter outlives the promise, and so the fiber. The temporary does not.
  template <class Work>
  static launched launch(Work work) {
    static_cast<void>(co_await Work(std::move(work)));
  }

  void adopt(child &added);
  void cancel_children(std::errc reason);
  void fail(std::exception_ptr const &failure) noexcept;
  void finish();

  detail::list<membership> children_;
  joining *joiner_ = nullptr;
  std::exception_ptr failure_;
  std::errc reason_{};
  bool errors_expected_ = false;
};

/// What `scope::join` gives, to be awaited.
class [[nodiscard]] scope::joining final : public detail::awaiter<joining>, detail::waiter {
 public:
  joining(joining &&) = default;
  ~joining();

  bool suspend(std::coroutine_handle<> caller, detail::fiber *chain);
  void await_resume();

 private:
  friend scope;
  explicit joining(scope &joined) : scope_(joined) {}

  void run() override;
  void cancel(std::errc reason) override { scope_.cancel_children(reason); }

  scope &scope_;
};

inline scope::joining scope::join() { return joining(*this); }

/// Runs `body(scope &)`, which gives a task, as the first task of a new scope, and joins that. So a task
/// that throws cancels the body too, and nothing is destroyed in mid-operation.
template <std::invocable<scope &> Body>
task<void> scoped(Body body) {
  scope tasks;
  tasks.spawn(body(tasks));
  co_await tasks.join();
}

}  // namespace verbena
