#pragma once

#include <cstdarg>
#include <cstdio>
#include <string>

namespace rdmapp::detail {

// What printf would print. Its callers have no format attribute, which would give old programs new warnings.
inline std::string printed(char const *format, std::va_list arguments) {
  std::va_list measured;
  va_copy(measured, arguments);
  int const length = std::vsnprintf(nullptr, 0, format, measured);
  va_end(measured);
  if (length < 0) return format;
  std::string text(static_cast<std::size_t>(length), '\0');
  std::vsnprintf(text.data(), text.size() + 1, format, arguments);
  return text;
}

}  // namespace rdmapp::detail
