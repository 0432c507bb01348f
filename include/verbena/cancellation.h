#pragma once

#include <optional>
#include <stop_token>

#include <verbena/detail/triggers.h>

namespace verbena {
namespace detail {

// Awaits `Inner` in a fiber of its own, which the caller's cancellation reaches too.
// `Trigger` is the job that cancels it.
template <class Derived, awaitable Inner, class Trigger>
class nested : public awaiter<nested<Derived, Inner, Trigger>>, protected Trigger {
 public:
  bool suspend(std::coroutine_handle<> caller, fiber *outer) {
    own_.open(current_reactor(), outer != nullptr ? outer->reason : std::errc());
    static_cast<Derived *>(this)->begin();
    outer_ = outer;
    if (outer != nullptr) outer->waiting = this;
    try {
      return inner_.suspend(caller, &own_);
    } catch (...) {
      finish();
      throw;
    }
  }

  std::optional<error> take_failure() {
    finish();
    return failure_in(inner_);
  }
  awaited_t<Inner> await_resume() {
    finish();
    return inner_.await_resume();
  }
  auto undoer() const { return undoer_of(inner_); }

 private:
  friend Derived;
  template <class... Settings>
  explicit nested(Inner inner, Settings... settings)
      : Trigger(std::move(settings)...), inner_(std::move(inner)) {}
  nested(nested &&) noexcept = default;
  ~nested() { leave(); }

  void cancel(std::errc reason) override { own_.cancel(reason); }

  void finish() {
    static_cast<Derived *>(this)->end();
    leave();
  }

  void leave() {
    if (outer_ != nullptr) std::exchange(outer_, nullptr)->waiting = nullptr;
  }

  fiber own_;
  fiber *outer_ = nullptr;
  Inner inner_;
};

template <awaitable Inner>
class [[nodiscard]] timed final : public nested<timed<Inner>, Inner, timer> {
 public:
  timed(clock::time_point due, Inner inner) : nested<timed, Inner, timer>(std::move(inner)), deadline_(due) {}
  void begin() { this->start(deadline_); }
  void end() { this->stop(); }

 private:
  void run() override { this->cancel(std::errc::timed_out); }

  clock::time_point deadline_;
};

// Carries a stop request from any thread to the loop, where it runs as a job.
class stop_relay : public job {
 protected:
  explicit stop_relay(std::stop_token token) : token_(std::move(token)) {}
  stop_relay(stop_relay &&other) noexcept : job(other), token_(std::move(other.token_)) {}
  ~stop_relay() { disconnect(); }

  // Tells whether the stop has been requested already.
  bool connect();
  void disconnect();

 private:
  struct forward {
    void operator()() const;
    stop_relay *relay;
  };

  std::stop_token token_;
  reactor *loop_ = nullptr;
  std::optional<std::stop_callback<forward>> callback_;
};

template <awaitable Inner>
class [[nodiscard]] stoppable final : public nested<stoppable<Inner>, Inner, stop_relay> {
 public:
  stoppable(std::stop_token token, Inner inner)
      : nested<stoppable, Inner, stop_relay>(std::move(inner), std::move(token)) {}
  void begin() {
    if (this->connect()) run();
  }
  void end() { this->disconnect(); }

 private:
  void run() override { this->cancel(std::errc::operation_canceled); }
};

template <awaitable Inner>
class [[nodiscard]] shielded : public awaiter<shielded<Inner>> {
 public:
  explicit shielded(Inner inner) : inner_(std::move(inner)) {}

  bool suspend(std::coroutine_handle<> caller, fiber *outer) {
    if (outer == nullptr) return inner_.suspend(caller, nullptr);
    own_.open(outer->home);
    return inner_.suspend(caller, &own_);
  }
  std::optional<error> take_failure() { return failure_in(inner_); }
  awaited_t<Inner> await_resume() { return inner_.await_resume(); }
  auto undoer() const { return undoer_of(inner_); }

 private:
  fiber own_;
  Inner inner_;
};

}  // namespace detail

/// Cancels `inner` at `due`, with `std::errc::timed_out`, and waits for it to end. If it succeeds all the
/// same, its value is returned.
template <awaitable Inner>
detail::timed<Inner> with_deadline(clock::time_point due, Inner inner) {
  return {due, std::move(inner)};
}

/// As `with_deadline`. The time counts from this call.
template <class Rep, class Period, awaitable Inner>
detail::timed<Inner> with_timeout(std::chrono::duration<Rep, Period> limit, Inner inner) {
  return {detail::after(limit), std::move(inner)};
}

/// Cancels `inner` when a stop is requested, from any thread, and waits for it to end.
template <awaitable Inner>
detail::stoppable<Inner> with_stop_token(std::stop_token token, Inner inner) {
  return {std::move(token), std::move(inner)};
}

/// Keeps the caller's cancellation away from `inner`: for cleaning up, or to spare a connection.
template <awaitable Inner>
detail::shielded<Inner> uncancellable(Inner inner) {
  return detail::shielded<Inner>(std::move(inner));
}

}  // namespace verbena
