#pragma once

#include <rdmapp/detail/printed.h>

namespace rdmapp::detail {

inline void log_line(char const *level, char const *file, int line, char const *format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  auto const text = printed(format, arguments);
  va_end(arguments);
  std::fprintf(stderr, "%s %s:%d: %s\n", level, file, line, text.c_str());
}

}  // namespace rdmapp::detail

/// Define it as 1 to see the trace and debug lines too.
#ifndef VERBENA_RDMAPP_VERBOSE
#define VERBENA_RDMAPP_VERBOSE 0
#endif

// The arguments of a hidden line count as used, and are not evaluated.
#define VERBENA_RDMAPP_LOG(shown, level, ...) \
  ((shown) ? ::rdmapp::detail::log_line(level, __FILE__, __LINE__, __VA_ARGS__) : void())

/// Each takes printf's arguments, and writes one line to the standard error.
#define RDMAPP_LOG_TRACE(...) VERBENA_RDMAPP_LOG(VERBENA_RDMAPP_VERBOSE, "trace", __VA_ARGS__)
#define RDMAPP_LOG_DEBUG(...) VERBENA_RDMAPP_LOG(VERBENA_RDMAPP_VERBOSE, "debug", __VA_ARGS__)
#define RDMAPP_LOG_INFO(...) VERBENA_RDMAPP_LOG(true, "info", __VA_ARGS__)
#define RDMAPP_LOG_ERROR(...) VERBENA_RDMAPP_LOG(true, "error", __VA_ARGS__)
