#pragma once

#include <variant>

#include <rdmapp/detail/prelude.h>
#include <verbena/qp.h>

namespace rdmapp::detail {

// One of Verbena's operations, on any memory or on a region, as one type with rdmapp's 32-bit result.
template <class Result, class OnMemory, class OnRegion>
class [[nodiscard]] awaitable : public verbena::detail::awaiter<awaitable<Result, OnMemory, OnRegion>> {
 public:
  template <class Operation>
  awaitable(Operation &&operation, std::size_t length)
      : operation_(std::in_place_index < std::convertible_to<Operation, OnMemory> ? 0 : 1 >,
                   std::forward<Operation>(operation)),
        length_(length) {}

  bool suspend(std::coroutine_handle<> caller, verbena::detail::fiber *chain) {
    if (length_ > UINT32_MAX) {
      throw verbena::error(
          verbena::errc::too_long,
          "a buffer of " + std::to_string(length_) +
              " bytes is too long for a form that counts in 32 bits: pass a slice or a span");
    }
    return std::visit([&](auto &operation) { return operation.suspend(caller, chain); }, operation_);
  }

  Result await_resume() {
    return std::visit([](auto &operation) { return narrowed(operation.await_resume()); }, operation_);
  }

 private:
  static std::uint32_t narrowed(std::size_t length) { return static_cast<std::uint32_t>(length); }
  static Result narrowed(std::pair<std::size_t, std::optional<std::uint32_t>> const &received) {
    return {narrowed(received.first), received.second};
  }

  std::variant<OnMemory, OnRegion> operation_;
  std::size_t length_;
};

}  // namespace rdmapp::detail
