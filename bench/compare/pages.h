#pragma once

#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "load.h"

namespace bench {

// Which pages a scattered copy of `size` bytes takes, out of twice as many on each side.
struct scattered_pages {
  static constexpr std::size_t page_size = 32 << 10;

  explicit scattered_pages(load const &work)
      : extent(2 * work.size), from(chosen(work.size / page_size, 1)), to(chosen(work.size / page_size, 2)) {}

  // Each page of the source has its index in its first bytes.
  void fill(std::span<std::byte> source) const {
    std::ranges::fill(source, pattern);
    for (auto const &index : from) std::memcpy(&source[index * page_size], &index, sizeof index);
  }
  void check(std::span<std::byte const> source, std::span<std::byte const> sink) const {
    for (std::size_t each = 0; each < from.size(); ++each)
      expect(std::memcmp(&sink[to[each] * page_size], &source[from[each] * page_size], page_size) == 0);
  }

  std::size_t extent;
  std::vector<std::uint32_t> from;
  std::vector<std::uint32_t> to;

 private:
  static std::vector<std::uint32_t> chosen(std::size_t count, unsigned seed) {
    std::vector<std::uint32_t> all(2 * count);
    std::iota(all.begin(), all.end(), 0);
    std::ranges::shuffle(all, std::mt19937(seed));
    all.resize(count);
    return all;
  }
};

}  // namespace bench
