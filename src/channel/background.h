#pragma once

#include <verbena/qp.h>

#include "loop/pooled_task.h"

namespace verbena::detail {

// A coroutine of a channel's own, through which it awaits its QP's operations. It starts at once, stays with
// the CQ from owner to owner, and frees itself.
struct background {
  struct promise_type : fiber_promise, pooled_frame {
    explicit promise_type(auto &core, auto const &.../*arguments*/) { fiber = &core.own_fiber(); }

    background get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_never initial_suspend() const noexcept { return {}; }
    std::suspend_never final_suspend() const noexcept { return {}; }
    void return_void() const noexcept {}
    void unhandled_exception() const { throw; }
  };

  std::coroutine_handle<> frame;  // until it has ended
};

// Awaits an operation that must not wait for the end of the turn to be posted, and gives its failure.
template <class Operation>
class [[nodiscard]] flushed : public std::suspend_always {
 public:
  flushed(qp &of, Operation &given) : qp_(of), operation_(given) {}

  [[gnu::always_inline]] bool await_suspend(std::coroutine_handle<background::promise_type> caller) {
    if (!operation_.await_suspend(caller)) return false;
    qp_.flush();
    return true;
  }
  std::optional<error> await_resume() {
    auto why = operation_.take_failure();
    if (!why) operation_.await_resume();
    return why;
  }

 private:
  qp &qp_;
  Operation &operation_;
};

}  // namespace verbena::detail
