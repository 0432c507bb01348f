#pragma once

#include <memory>

#include <verbena/detail/waiter.h>

namespace verbena {

/// A flag that tasks can wait for. Any thread may set it, and each waiter resumes on its own loop.
class event {
 public:
  class waiting;

  event();
  event(event const &) = delete;
  event &operator=(event const &) = delete;

  /// Wakes every waiter, and stays set. A coroutine that is no Verbena task has no loop, and resumes inside
  /// this call.
  void set();
  /// Makes later waits wait again. Those that `set` has woken still resume.
  void reset();
  bool is_set() const;

  /// Ends once it is set, and at once if it is already. Cancelling it ends it at once, with an error.
  waiting wait();

 private:
  // Waiters share it, so that one that was woken may outlive the event.
  struct state;
  std::shared_ptr<state> state_;
};

/// What `event::wait` gives, to be awaited.
class [[nodiscard]] event::waiting final : public detail::awaiter<waiting>, detail::waiter {
 public:
  waiting(waiting &&) noexcept = default;
  ~waiting();

  bool suspend(std::coroutine_handle<> caller, detail::fiber *chain);
  std::optional<error> take_failure();
  void await_resume() { detail::throw_if(take_failure()); }
  static auto undoer() { return detail::nothing_to_undo; }

 private:
  friend event;
  explicit waiting(std::shared_ptr<state> awaited) : state_(std::move(awaited)) {}

  void cancel(std::errc reason) override;
  bool leave_queue();

  std::shared_ptr<state> state_;
  bool queued_ = false;
  std::errc reason_{};
};

inline event::waiting event::wait() { return waiting(state_); }

}  // namespace verbena
