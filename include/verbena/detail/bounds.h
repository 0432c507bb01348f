#pragma once

#include <cstdint>

namespace verbena::detail {

[[noreturn]] void throw_out_of_bounds(std::uint64_t offset, std::uint64_t length, std::uint64_t size);

inline void check_bounds(std::uint64_t offset, std::uint64_t length, std::uint64_t size) {
  if (offset > size || length > size - offset) [[unlikely]]
    throw_out_of_bounds(offset, length, size);
}

}  // namespace verbena::detail
