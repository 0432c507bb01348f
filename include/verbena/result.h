#pragma once

#include <optional>
#include <type_traits>
#include <variant>

#include <verbena/detail/waiter.h>
#include <verbena/error.h>

namespace verbena {

/// `T`, or `std::monostate` for `void`.
template <class T>
using value_t = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

/// A value, or the `error` that took its place.
template <class T>
class [[nodiscard]] result {
 public:
  explicit result(value_t<T> value) : value_(std::move(value)) {}
  explicit result(verbena::error failure) : failure_(std::move(failure)) {}

  bool has_value() const noexcept { return !failure_; }
  explicit operator bool() const noexcept { return has_value(); }

  /// @name The value
  /// Each throws the error, if there is one.
  /// @{
  value_t<T> &value() & { return checked(*this); }
  value_t<T> const &value() const & { return checked(*this); }
  value_t<T> value() && { return std::move(checked(*this)); }
  value_t<T> &operator*() & { return value(); }
  value_t<T> const &operator*() const & { return value(); }
  value_t<T> operator*() && { return std::move(*this).value(); }
  value_t<T> *operator->() { return &value(); }
  value_t<T> const *operator->() const { return &value(); }
  /// @}

  /// Throws `std::bad_optional_access` if there is none.
  verbena::error const &error() const { return failure_.value(); }

 private:
  static auto &checked(auto &self) {
    if (self.failure_) throw verbena::error(*self.failure_);
    return *self.value_;
  }

  std::optional<value_t<T>> value_;
  std::optional<verbena::error> failure_;
};

namespace detail {

template <awaitable Inner>
value_t<awaited_t<Inner>> value_of(Inner &finished) {
  if constexpr (std::is_void_v<awaited_t<Inner>>) {
    finished.await_resume();
    return {};
  } else {
    return finished.await_resume();
  }
}

template <awaitable Inner>
class [[nodiscard]] catching : public awaiter<catching<Inner>> {
 public:
  using outcome = result<awaited_t<Inner>>;

  explicit catching(Inner inner) : inner_(std::move(inner)) {}

  bool suspend(std::coroutine_handle<> caller, fiber *chain) {
    try {
      return inner_.suspend(caller, chain);
    } catch (error const &failure) {
      refusal_ = failure;
      return false;
    }
  }

  outcome await_resume() {
    if (refusal_) return outcome(*refusal_);
    try {
      if (auto const failure = failure_in(inner_)) return outcome(*failure);
      return outcome(value_of(inner_));
    } catch (error const &failure) {
      return outcome(failure);
    }
  }

  auto undoer() const {
    return [undo = undoer_of(inner_)](outcome &given) {
      return given ? undo(*given) : !given.error().may_have_taken_effect();
    };
  }

 private:
  Inner inner_;
  std::optional<error> refusal_;
};

}  // namespace detail

/// The non-throwing form of any awaitable: `auto sent = co_await as_result(qp->send(buffer));`.
/// Exceptions that are not a `verbena::error` still propagate. Around the library's own awaitables, a
/// deadline throws nothing inside either.
template <awaitable Inner>
detail::catching<Inner> as_result(Inner inner) {
  return detail::catching<Inner>(std::move(inner));
}

}  // namespace verbena
