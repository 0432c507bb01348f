#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <span>
#include <stdexcept>
#include <vector>

// The bytes that the doctor moves. Each step takes a seed of its own, above 0, so that what an earlier one
// left cannot pass for its bytes.
namespace cli {

inline std::vector<std::byte> pattern(unsigned seed, std::size_t size) {
  std::minstd_rand random(seed);
  std::vector<std::byte> bytes(size);
  std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
  return bytes;
}

inline void fill_pattern(std::span<std::byte> bytes, unsigned seed) {
  std::ranges::copy(pattern(seed, bytes.size()), bytes.begin());
}

inline void verify_bytes(std::span<std::byte const> found, std::span<std::byte const> wanted,
                         std::string_view what) {
  if (std::ranges::equal(found, wanted)) return;
  throw std::runtime_error(fmt::format("{} brought wrong data, from byte {} of {}", what,
                                       std::ranges::mismatch(wanted, found).in1 - wanted.begin(),
                                       wanted.size()));
}

}  // namespace cli
