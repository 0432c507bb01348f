#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <vector>

// Every format of ours is big-endian, with no padding.
namespace verbena::detail {

template <std::unsigned_integral T>
void append(std::vector<std::uint8_t> &bytes, T value) {
  for (auto shift = 8 * sizeof value; shift != 0; shift -= 8)
    bytes.push_back(static_cast<std::uint8_t>(value >> (shift - 8)));
}

template <std::unsigned_integral... T>
  requires(sizeof...(T) > 1)
void append(std::vector<std::uint8_t> &bytes, T... values) {
  (append(bytes, values), ...);
}

// The caller has checked that there are enough bytes.
template <std::unsigned_integral T>
T consume(std::span<std::uint8_t const> &bytes) {
  std::uint64_t value = 0;
  for (auto const byte : bytes.first(sizeof(T))) value = value << 8 | byte;
  bytes = bytes.subspan(sizeof(T));
  return static_cast<T>(value);
}

}  // namespace verbena::detail
