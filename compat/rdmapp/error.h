#pragma once

#include <system_error>

#include <rdmapp/detail/prelude.h>
#include <rdmapp/detail/printed.h>
#include <verbena/completion_status.h>

namespace rdmapp {

/// Throws a `std::runtime_error` with what printf would print.
[[noreturn]] inline void throw_with(char const *format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  auto const text = detail::printed(format, arguments);
  va_end(arguments);
  throw std::runtime_error(text);
}

/// For calls that return 0 or an error number. Some negate that number, and some give -1 and set `errno`.
inline void check_rc(int rc, char const *what) {
  if (rc == 0) return;
  int const number = rc == -1 && errno != 0 ? errno : rc;
  throw std::system_error(number < 0 ? -number : number, std::generic_category(), what);
}

/// For calls that return a negative value and set `errno`.
inline void check_errno(int rc, char const *what) {
  if (int const number = errno; rc < 0) throw std::system_error(number, std::generic_category(), what);
}

/// For calls that return null and set `errno`.
inline void check_ptr(void const *pointer, char const *what) {
  check_errno(pointer != nullptr ? 0 : -1, what);
}

inline void check_wc_status(ibv_wc_status status, char const *what) {
  if (status != IBV_WC_SUCCESS) throw std::system_error(verbena::completion_code(status), what);
}

}  // namespace rdmapp
