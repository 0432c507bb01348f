#pragma once

#include <verbena/qp.h>

namespace verbena::detail {

// Awaits an operation that must not wait for the end of the turn to be posted, and gives its failure.
template <class Operation>
class [[nodiscard]] flushed : public std::suspend_always {
 public:
  flushed(qp &of, Operation &given) : qp_(of), operation_(given) {}

  template <class Promise>
  [[gnu::always_inline]] bool await_suspend(std::coroutine_handle<Promise> caller) {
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
