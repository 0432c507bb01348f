#pragma once

#include <exception>
#include <functional>

#include <verbena/task.h>

namespace verbena {
namespace detail {

class combination;

}  // namespace detail

/// Tasks that run side by side on one loop, and are joined. The first to throw cancels the others.
///
/// Destroying a scope that was not joined destroys its tasks where they stand. Their operations are
/// cancelled, and the destructor blocks until the device has let go of their buffers.
class scope {
 public:
  class joining;

  scope() = default;
  scope(scope const &) = delete;
  ~scope();

  /// Starts `work` on the next turn of the current loop. Its value is dropped. Throws `EPERM` outside a loop.
  template <awaitable Work>
  void spawn(Work work) {
    adopt(launch(std::move(work)).promise(), false);
  }

  /// Cancels every task, those spawned later too. `join()` does not report the errors that this causes.
  void cancel();

  /// Whether every task has ended.
  bool empty() const { return children_.empty(); }

  /// Waits for every task, then throws the first exception if there was one. The scope can then be used
  /// again. Cancelling the join cancels the tasks, and still waits for them; the error then speaks for all.
  joining join();

 private:
  friend detail::combination;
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
    void return_void() const noexcept { ++parent->returned_; }
    void unhandled_exception() const noexcept { parent->fail_with_current_exception(); }

    scope *parent = nullptr;
    detail::fiber chain;
    first_turn start;
  };

  // A parameter outlives the promise, and so the fiber. The temporary does not.
  template <class Work>
  static launched launch(Work work) {
    static_cast<void>(co_await Work(std::move(work)));
  }

  void adopt(child &added, bool starts_now);
  void cancel_children(std::errc reason);
  void destroy_children();
  // An error, an exception, or an error with the exception that it is.
  void fail(error const *failure, std::exception_ptr const &thrown) noexcept;
  void fail_with_current_exception() noexcept;
  // Makes the scope ready for more. Gives its first error, or throws it as it was thrown. With
  // `speaks_for_all`, that tells of the `succeeded` tasks and of later errors, if they had any effect.
  std::optional<error> verdict(std::size_t succeeded, bool speaks_for_all);

  detail::list<membership> children_;
  joining *joiner_ = nullptr;
  std::exception_ptr thrown_;
  std::optional<error> first_;
  std::optional<error> last_with_effect_;  // of those after the first, or that were expected
  std::function<void(std::exception_ptr)> on_failure_;
  std::size_t returned_ = 0;
  std::errc reason_{};
  bool was_cancelled_first_ = false;  // before anything failed
  bool errors_expected_ = false;
};

/// What `scope::join` gives, to be awaited.
class [[nodiscard]] scope::joining final : public detail::awaiter<joining>, detail::waiter {
 public:
  joining(joining &&) = default;
  ~joining();

  bool suspend(std::coroutine_handle<> caller, detail::fiber *chain);
  std::optional<error> take_failure();
  void await_resume() { detail::throw_if(take_failure()); }

 private:
  friend scope;
  friend detail::combination;
  joining(scope &joined, bool reports) : scope_(joined), reports_(reports) {}

  void run() override;
  void cancel(std::errc reason) override { scope_.cancel_children(reason); }

  scope &scope_;
  bool reports_;
};

inline scope::joining scope::join() { return {*this, true}; }

namespace detail {

template <class Body>
task<void> run_scoped(Body body) {
  scope tasks;
  tasks.spawn(body(tasks));
  co_await tasks.join();
}

}  // namespace detail

/// Runs `body(scope &)`, which gives a task, as the first task of a new scope, and joins that. So a task
/// that throws cancels the body too, and nothing is destroyed in mid-operation.
template <std::invocable<scope &> Body>
task<void> scoped(Body &&body) {
  static_assert(
      detail::safe_in_co_await<Body>,
      "g++ 12 destroys the captures of a lambda in a co_await expression twice: give it a name first");
  return detail::run_scoped(std::forward<Body>(body));
}

}  // namespace verbena
