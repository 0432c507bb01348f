#pragma once

#include <verbena/buffer_pool.h>

#include "support/library.h"

namespace support {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

inline std::shared_ptr<verbena::pd> new_domain() {
  return std::make_shared<verbena::pd>(std::make_shared<verbena::device>());
}

// Matches a function that throws an error with that code and those words.
auto refuses_with(auto code, char const *words) {
  return testing::Throws<verbena::error>(fails_with(code, words));
}

}  // namespace support
