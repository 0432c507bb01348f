#pragma once

#include <atomic>
#include <coroutine>
#include <exception>
#include <optional>
#include <stdexcept>
#include <utility>

#include <verbena/detail/gcc12.h>
#include <verbena/detail/waiter.h>

namespace verbena {

template <class T = void>
class task;

namespace detail {

// `co_yield fail_with(why)` ends a task of the library's with an error that as_result takes with no throw.
struct fail_with {
  explicit fail_with(error const &given) : why(given) {}
  error const &why;
};

// A task that ends at once returns to its caller by an ordinary return, not by symmetric transfer: g++ 12
// makes that a tail call only when optimising, and a million such awaits would overflow the stack.
class task_promise : public fiber_promise, public checked_frame {
 public:
  struct hand_back : std::suspend_always {
    template <class Promise>
    std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> self) const noexcept {
      auto &promise = self.promise();
      return promise.is_second() ? promise.caller : std::noop_coroutine();
    }
  };

  std::suspend_always initial_suspend() const noexcept { return {}; }
  hand_back final_suspend() const noexcept { return {}; }
  void unhandled_exception() noexcept { thrown_ = std::current_exception(); }
  hand_back yield_value(fail_with ending) noexcept {
    failure = ending.why;
    return {};
  }

  // Asked once by the caller, after starting the task, and once by the task, at its end. The second to
  // ask carries on. They are on different threads only when a poller resumes a task that has no loop.
  bool is_second() noexcept {
    if (!has_loop) return met_.exchange(true);
    bool const has_met = met_.load(std::memory_order_relaxed);
    met_.store(true, std::memory_order_relaxed);
    return has_met;
  }

  std::coroutine_handle<> caller;
  std::optional<error> failure;
  bool has_loop = false;

 protected:
  void rethrow() const {
    if (thrown_) std::rethrow_exception(thrown_);
  }

 private:
  std::exception_ptr thrown_;
  std::atomic<bool> met_ = false;
};

template <class T>
class returning : public task_promise {
 public:
  void return_value(T value) { value_.emplace(std::move(value)); }
  T take() {
    rethrow();
    return std::move(*value_);
  }

 private:
  std::optional<T> value_;
};

template <>
class returning<void> : public task_promise {
 public:
  void return_void() const noexcept {}
  void take() const { rethrow(); }
};

}  // namespace detail

/// A coroutine that starts when it is awaited, run or spawned, and is awaited at most once. Cancelling it
/// cancels whatever it is awaiting, and whatever it awaits after that. Await only what resumes it on its own
/// loop, as all of Verbena's awaitables do.
template <class T>
class [[nodiscard]] task : public detail::awaiter<task<T>> {
 public:
  struct promise_type : detail::returning<T> {
    task get_return_object() {
      auto const frame = std::coroutine_handle<promise_type>::from_promise(*this);
      this->check_frame(frame.address());
      return task(frame);
    }
  };

  task(task &&other) noexcept : frame_(std::exchange(other.frame_, nullptr)), promise_(other.promise_) {}
  task &operator=(task other) noexcept {
    std::swap(frame_, other.frame_);
    std::swap(promise_, other.promise_);
    return *this;
  }
  ~task() {
    if (frame_) frame_.destroy();
  }

  bool suspend(std::coroutine_handle<> caller, detail::fiber *chain) {
    if (!frame_ || promise_->caller)
      throw std::logic_error("a task was awaited twice, or after it was moved");
    auto &promise = *promise_;
    promise.caller = caller;
    if (chain != nullptr) promise.fiber = chain;
    promise.has_loop = promise.fiber->home != nullptr;
    frame_.resume();
    return !promise.is_second();
  }

  std::optional<error> take_failure() {
    if (!promise_->failure) return std::nullopt;
    auto failure = std::move(promise_->failure);
    std::exchange(frame_, nullptr).destroy();  // Its locals still live, and may hold a key or a buffer.
    return failure;
  }

  T await_resume() {
    if (promise_->failure) throw error(*take_failure());
    return promise_->take();
  }

 protected:
  template <std::derived_from<detail::returning<T>> Promise>
  explicit task(std::coroutine_handle<Promise> frame) : frame_(frame), promise_(&frame.promise()) {}

 private:
  std::coroutine_handle<> frame_;
  detail::returning<T> *promise_;
};

/// Any awaitable as a task, so that different kinds fit one container.
template <awaitable Inner>
task<awaited_t<Inner>> as_task(Inner inner) {
  co_return co_await std::move(inner);
}

}  // namespace verbena
