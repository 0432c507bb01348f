#pragma once

#include <atomic>
#include <concepts>
#include <coroutine>
#include <optional>
#include <system_error>
#include <utility>

#include <verbena/detail/list.h>
#include <verbena/error.h>

// For what shrinks once it is inlined, which compilers do not foresee. Unoptimised, it would only grow.
#ifdef __OPTIMIZE__
#define VERBENA_DETAIL_INLINE [[gnu::always_inline]]
#else
#define VERBENA_DETAIL_INLINE
#endif

// Unlike [[likely]], this reaches each part of a condition, so that the short paths run straight.
#define VERBENA_DETAIL_LIKELY(condition) (__builtin_expect((condition), true) != 0)

namespace verbena::detail {

class reactor;

struct thread_state {
  [[gnu::tls_model("initial-exec")]] static constinit thread_local reactor *running;
};

// The loop that this thread is running, or null.
inline reactor *current_reactor() noexcept { return thread_state::running; }

// Something that a loop runs on its next turn.
class job : public link {
 public:
  virtual void run() = 0;
  // For a job that a fiber is suspended on: hastens the end of the wait, and may come after that end. Never
  // resumes anybody.
  virtual void cancel(std::errc /*reason*/) {}

 protected:
  job() = default;
  job(job const &) = default;
  ~job() = default;
};

// Queues a job on the current loop. Throws if there is none.
void run_soon(job &queued);

// A chain of tasks that await one another. Only its last waits for anything, so cancelling it is one
// call. It belongs to its loop's thread. Coroutines of other types have none, and cannot be cancelled.
struct fiber {
  void open(reactor *loop, std::errc cancelled_with = {}) {
    home = loop;
    reason = cancelled_with;
    live_home = is_cancelled() ? nullptr : loop;
  }
  bool is_cancelled() const { return reason != std::errc(); }

  void cancel(std::errc why) {
    if (is_cancelled()) return;
    reason = why;  // Not by open(): other threads read `home`.
    live_home = nullptr;
    if (waiting != nullptr) waiting->cancel(why);
    if (request != nullptr) cancel_request.load(std::memory_order_relaxed)(request, why);
  }

  reactor *home = nullptr;
  void const *live_home = nullptr;  // Null once it is cancelled, so that an operation asks both at once.
  job *waiting = nullptr;
  // In place of a job, a work request. The data path says how to cancel those, so that none has to.
  void *request = nullptr;
  static std::atomic<void (*)(void *, std::errc)> cancel_request;
  std::errc reason{};

  // Stands for no fiber, and is never changed. It is at home nowhere, so an operation need not ask twice.
  static fiber none;
};

struct fiber_promise {
  detail::fiber *fiber = &detail::fiber::none;
};

template <class Promise>
VERBENA_DETAIL_INLINE inline fiber &fiber_or_none(std::coroutine_handle<Promise> caller) {
  if constexpr (std::derived_from<Promise, fiber_promise>) return *caller.promise().fiber;
  return fiber::none;
}

template <class Promise>
VERBENA_DETAIL_INLINE inline fiber *fiber_of(std::coroutine_handle<Promise> caller) {
  auto &chain = fiber_or_none(caller);
  return &chain != &fiber::none ? &chain : nullptr;
}

struct awaitable_tag {};

// Gives the language's await_suspend to a class with `bool suspend(std::coroutine_handle<>, fiber *)`.
// That one function is how adaptors such as with_timeout() wrap any of our awaitables without a frame.
// The class may have two more members, which failure_in() and undoer_of() describe.
template <class Derived>
class awaiter : public awaitable_tag {
 public:
  bool await_ready() const noexcept { return false; }

  template <class Promise>
  VERBENA_DETAIL_INLINE bool await_suspend(std::coroutine_handle<Promise> caller) {
    return static_cast<Derived *>(this)->suspend(caller, fiber_of(caller));
  }

 private:
  friend Derived;
  awaiter() = default;
};

// Gives the caller's fiber, without suspending.
class this_fiber final : public awaiter<this_fiber> {
 public:
  bool suspend(std::coroutine_handle<> /*caller*/, fiber *chain) {
    found_ = chain;
    return false;
  }
  fiber *await_resume() const { return found_; }

 private:
  fiber *found_ = nullptr;
};

// A suspended coroutine, which is resumed by running it as a job. Movable until it is awaited.
class waiter : public job {
 public:
  void run() override { caller_.resume(); }
  std::coroutine_handle<> caller() const { return caller_; }
  reactor *home() const { return fiber_ != nullptr ? fiber_->home : nullptr; }

 protected:
  waiter() = default;
  waiter(waiter const &) = default;
  ~waiter() = default;

  // Tells whether the wait may begin, which it may not in a cancelled fiber.
  bool begin_wait(std::coroutine_handle<> caller, detail::fiber *chain) {
    if (chain != nullptr && chain->is_cancelled()) [[unlikely]]
      return false;
    wait_in(caller, chain);
    return true;
  }

  // The same, for a fiber that is known not to be cancelled.
  void wait_in(std::coroutine_handle<> caller, detail::fiber *chain) {
    // In this order g++ cannot pack the two members into a vector register, which costs more.
    caller_ = caller;
    if (chain != nullptr) chain->waiting = this;
    fiber_ = chain;
  }

  void end_wait() {
    if (fiber_ != nullptr) fiber_->waiting = nullptr;
    caller_ = nullptr;
  }

  detail::fiber *waiting_fiber() const { return fiber_; }
  bool is_waiting() const { return static_cast<bool>(caller_); }

 private:
  std::coroutine_handle<> caller_;
  detail::fiber *fiber_ = nullptr;
};

// For an awaiter that has been resumed. If this gives an error, it stands for await_resume() and its throw.
template <class Awaiter>
std::optional<error> failure_in(Awaiter &resumed) {
  if constexpr (requires { resumed.take_failure(); }) return resumed.take_failure();
  return std::nullopt;
}

// For an awaiter that has yet to start: a function that takes its value back, and tells whether all is then
// as if it had never been awaited.
template <class Awaiter>
auto undoer_of(Awaiter const &idle) {
  if constexpr (requires { idle.undoer(); }) {
    return idle.undoer();
  } else {
    return [](auto const & /*value*/) { return false; };
  }
}

inline constexpr auto nothing_to_undo = [](auto const & /*value*/) { return true; };

// The error of a wait that was cancelled or timed out, and nothing for no reason.
std::optional<error> cancellation(std::errc reason, char const *what);

inline void throw_if(std::optional<error> const &failure) {
  if (failure) throw error(*failure);
}

}  // namespace verbena::detail

namespace verbena {

/// A task, an operation, or anything else of Verbena's that can be awaited.
template <class T>
concept awaitable = std::derived_from<T, detail::awaitable_tag>;

/// What awaiting it gives.
template <awaitable T>
using awaited_t = decltype(std::declval<T &>().await_resume());

}  // namespace verbena
