#pragma once

#include <verbena/detail/queued_wait.h>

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
  struct state;
  std::shared_ptr<state> state_;
};

/// What `event::wait` gives, to be awaited.
class [[nodiscard]] event::waiting final : public detail::awaiter<waiting>, detail::queued_wait {
 public:
  waiting(waiting &&) noexcept = default;
  ~waiting() {
    if (is_waiting()) abandon();
  }

  bool suspend(std::coroutine_handle<> caller, detail::fiber *chain);
  std::optional<error> take_failure();
  void await_resume() { detail::throw_if(take_failure()); }
  static auto undoer() { return detail::nothing_to_undo; }

 private:
  friend event;
  explicit waiting(std::shared_ptr<state> awaited) : state_(std::move(awaited)) {}

  bool try_take() override;

  std::shared_ptr<state> state_;
};

inline event::waiting event::wait() { return waiting(state_); }

}  // namespace verbena
