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

// EPERM is for a locked-memory limit of 0.
inline bool is_for_want_of_memory(int number) { return number == ENOMEM || number == EPERM; }
// Names the locked-memory limit, and how to raise it.
std::string locked_memory_advice();

// As system_failure, for a CQ, QP or SRQ that cannot be made.
template <class... Arguments>
error queue_failure(int number, fmt::format_string<Arguments...> format, Arguments &&...arguments) {
  auto plain = system_failure(number, format, std::forward<Arguments>(arguments)...);
  if (!is_for_want_of_memory(number)) return plain;
  return failure(plain.code(), "{}; a device pins its queues, and {}", plain.what(), locked_memory_advice());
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
