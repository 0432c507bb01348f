#pragma once

#include <verbena/detail/triggers.h>

namespace verbena {
namespace detail {

// Waits for a timer or a watcher of the current loop.
template <class Derived, class Trigger>
class triggered : public awaiter<triggered<Derived, Trigger>>, protected Trigger {
 public:
  bool suspend(std::coroutine_handle<> caller, fiber *chain) {
    if (chain != nullptr && chain->is_cancelled()) {
      reason_ = chain->reason;
      return false;
    }
    static_cast<Derived *>(this)->set_trigger();
    caller_ = caller;
    fiber_ = chain;
    if (chain != nullptr) chain->waiting = this;
    return true;
  }

  std::optional<error> take_failure() const { return cancellation(reason_, Derived::activity); }
  void await_resume() const { throw_if(take_failure()); }
  static auto undoer() { return nothing_to_undo; }

 private:
  friend Derived;
  triggered() = default;
  triggered(triggered &&) noexcept = default;
  ~triggered() { leave(); }

  void run() override {
    leave();
    caller_.resume();
  }

  void cancel(std::errc reason) override {
    if (this->is_linked()) return;  // It is due already.
    reason_ = reason;
    Trigger::stop();
    run_soon(*this);
  }

  void leave() {
    Trigger::stop();
    if (fiber_ != nullptr) std::exchange(fiber_, nullptr)->waiting = nullptr;
  }

  std::coroutine_handle<> caller_;
  fiber *fiber_ = nullptr;
  std::errc reason_{};
};

class [[nodiscard]] sleeping final : public triggered<sleeping, timer> {
 public:
  static constexpr char const *activity = "a sleep";
  explicit sleeping(clock::time_point due) : until_(due) {}
  void set_trigger() { start(until_); }

 private:
  clock::time_point until_;
};

class [[nodiscard]] yielding final : public triggered<yielding, timer> {
 public:
  static constexpr char const *activity = "a yield";
  void set_trigger() { run_soon(*this); }
};

class [[nodiscard]] watching final : public triggered<watching, watcher> {
 public:
  static constexpr char const *activity = "a wait for a descriptor";
  watching(int fd, interest wanted) : watched_(fd), interest_(wanted) {}
  void set_trigger() { start(watched_, interest_); }

 private:
  int watched_;
  interest interest_;
};

}  // namespace detail

/// Waits on the current loop. Cancelling it ends it at once, with an error.
inline detail::sleeping sleep_until(clock::time_point due) { return detail::sleeping(due); }

/// As `sleep_until`. The time counts from this call.
template <class Rep, class Period>
detail::sleeping sleep_for(std::chrono::duration<Rep, Period> delay) {
  return sleep_until(detail::after(delay));
}

/// Lets the current loop take one turn. In a cancelled task it throws.
inline detail::yielding yield() { return {}; }

/// Until the descriptor can be read, has an error or has hung up. It must stay open meanwhile, and be one
/// that epoll takes: not a regular file. Cancelling it ends it at once, with an error.
inline detail::watching readable(int fd) { return {fd, detail::watcher::interest::readable}; }
/// As `readable`, until it can be written.
inline detail::watching writable(int fd) { return {fd, detail::watcher::interest::writable}; }

}  // namespace verbena
