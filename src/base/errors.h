#pragma once

#include <fmt/format.h>
#include <verbena/error.h>

namespace verbena::detail {

inline std::error_code errno_code(int number) { return {number, std::generic_category()}; }

template <class... Arguments>
error failure(std::error_code code, fmt::format_string<Arguments...> format, Arguments &&...arguments) {
  return {code, fmt::format(format, std::forward<Arguments>(arguments)...)};
}

// "What failed: the system's words for the errno".
template <class... Arguments>
error system_failure(int number, fmt::format_string<Arguments...> format, Arguments &&...arguments) {
  auto const code = errno_code(number);
  return failure(code, "{}: {}", fmt::format(format, std::forward<Arguments>(arguments)...), code.message());
}

// Passes on the result of a system call that succeeded.
template <class Result>
Result checked(Result result, char const *what) {
  if (result < 0) throw system_failure(errno, "cannot {}", what);
  return result;
}

template <class Pointer>
auto &required(Pointer const &given, char const *what) {
  if (!given) throw failure(errno_code(EINVAL), "{} is null", what);
  return *given;
}

constexpr std::string_view unharmed = "; the connection is unharmed";

inline char const *cancellation_verb(std::errc reason) {
  return reason == std::errc::timed_out ? "timed out" : "was cancelled";
}

}  // namespace verbena::detail
