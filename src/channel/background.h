#pragma once

#include "loop/pooled_task.h"

namespace verbena::detail {

// A coroutine of a channel's own, through which it awaits its QP's operations. It starts at once, stays with
// the CQ from owner to owner, and frees itself.
struct background {
  struct promise_type : fiber_promise {
    // NOLINTNEXTLINE(misc-new-delete-overloads): a frame is freed with its size.
    static void *operator new(std::size_t size) { return take_frame(size); }
    static void operator delete(void *frame, std::size_t size) noexcept { keep_frame(frame, size); }
    explicit promise_type(auto &core, auto const &.../*arguments*/) { fiber = &core.own_fiber(); }

    background get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_never initial_suspend() const noexcept { return {}; }
    std::suspend_never final_suspend() const noexcept { return {}; }
    void return_void() const noexcept {}
    void unhandled_exception() const { throw; }
  };

  std::coroutine_handle<> frame;  // until it has ended
};

}  // namespace verbena::detail
