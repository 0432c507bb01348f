#pragma once

#include <utility>

namespace verbena::detail {

// Calls the function when it is destroyed, as its coroutine may be at any await.
template <class Function>
class [[nodiscard]] scope_exit {
 public:
  explicit scope_exit(Function at_exit) : at_exit_(std::move(at_exit)) {}
  scope_exit(scope_exit const &) = delete;
  ~scope_exit() { at_exit_(); }

 private:
  Function at_exit_;
};

}  // namespace verbena::detail
