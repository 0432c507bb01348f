#pragma once

#include <rdmapp/detail/prelude.h>
#include <rdmapp/detail/task_state.h>
#include <verbena/detail/gcc12.h>

namespace rdmapp {
namespace detail {

template <class T>
struct task_return {
  void return_value(T value) { state->outcome().set_value(std::forward<T>(value)); }
  std::shared_ptr<task_state<T>> state = std::make_shared<task_state<T>>();
};

template <>
struct task_return<void> {
  void return_void() const { state->outcome().set_value(); }
  std::shared_ptr<task_state<void>> state = std::make_shared<task_state<void>>();
};

}  // namespace detail

/// A coroutine that starts at once, on the calling thread, and goes on wherever it is resumed. Take its value
/// or exception once: by awaiting it, which resumes the caller where it ends, or through its future.
template <class T = void>
class task {
 public:
  struct promise_type : detail::task_return<T>, verbena::detail::checked_frame {
    // Or the coroutine's arguments might initialise it as an aggregate.
    promise_type() {}

    task get_return_object() {
      check_frame(std::coroutine_handle<promise_type>::from_promise(*this).address());
      return task(*this);
    }
    std::suspend_never initial_suspend() const noexcept { return {}; }
    void unhandled_exception() { this->state->outcome().set_exception(std::current_exception()); }

    auto final_suspend() const noexcept {
      struct ending : std::suspend_always {
        void await_suspend(std::coroutine_handle<promise_type> frame) const noexcept {
          auto const kept = std::move(frame.promise().state);
          kept->end(frame);
        }
      };
      return ending();
    }
  };

  task(task &&other) noexcept
      : frame_(std::exchange(other.frame_, nullptr)),
        state_(std::move(other.state_)),
        future_(std::move(other.future_)) {}

  task &operator=(task other) noexcept {
    std::swap(frame_, other.frame_);
    std::swap(state_, other.state_);
    std::swap(future_, other.future_);
    return *this;
  }

  /// Blocks until the coroutine ends, unless it was detached.
  ~task() {
    if (!frame_) return;
    state_->join();
    frame_.destroy();
  }

  /// Valid while this object lives, detached or not.
  std::future<T> &get_future() { return future_; }

  /// Lets the coroutine outlive this object.
  void detach() {
    auto const frame = std::exchange(frame_, nullptr);
    if (frame && !state_->detach()) frame.destroy();
  }

  auto operator co_await() {
    struct joining : std::suspend_always {
      bool await_suspend(std::coroutine_handle<> caller) const {
        return joined.state_->notify_at_end(caller);
      }
      T await_resume() const { return joined.future_.get(); }
      task &joined;
    };
    return joining{{}, *this};
  }

 private:
  explicit task(promise_type &promise)
      : frame_(std::coroutine_handle<promise_type>::from_promise(promise)),
        state_(promise.state),
        future_(state_->make_future()) {}

  std::coroutine_handle<> frame_;  // null once detached
  std::shared_ptr<detail::task_state<T>> state_;
  std::future<T> future_;
};

}  // namespace rdmapp
