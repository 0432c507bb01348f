#pragma once

#include <exception>

#include <verbena/loop.h>

namespace verbena {
namespace detail {

// Starts at once and frees itself.
struct detached {
  struct promise_type {
    detached get_return_object() const noexcept { return {}; }
    std::suspend_never initial_suspend() const noexcept { return {}; }
    std::suspend_never final_suspend() const noexcept { return {}; }
    void return_void() const noexcept {}
    void unhandled_exception() const noexcept { std::terminate(); }
  };
};

template <class Coroutine, awaitable Work, class Callback>
Coroutine call_back(Work work, Callback callback) {
  callback(co_await as_result(std::move(work)));
}

}  // namespace detail

/// For programs without coroutines: starts `work`, and calls `callback(result<T>)` once when it ends.
///
/// Called on a loop, the callback runs on that loop. Called elsewhere, `work` must be an operation, and the
/// callback runs where its CQ is driven: on a `cq_poller`'s thread, on a loop, or inside `cq::poll`. There
/// it must not throw, and an operation that is refused outright calls it before this returns.
template <awaitable Work, std::invocable<result<awaited_t<Work>>> Callback>
void start(Work work, Callback callback) {
  if (loop::current() != nullptr) {
    detail::spawn_here(detail::call_back<task<void>>(std::move(work), std::move(callback)));
  } else {
    detail::call_back<detail::detached>(std::move(work), std::move(callback));
  }
}

}  // namespace verbena
