#pragma once

#include <array>
#include <cstdint>
#include <ranges>

namespace verbena::detail {

[[noreturn]] void throw_too_few_bytes(char const *what, std::size_t needed, std::size_t given);

// The serialized form of `what`, from a range of bytes, or unchecked from an iterator.
template <std::size_t Count, class Source>
std::array<std::uint8_t, Count> first_bytes(Source const &source, char const *what) {
  if constexpr (std::ranges::sized_range<Source const>) {
    if (std::ranges::size(source) < Count) throw_too_few_bytes(what, Count, std::ranges::size(source));
    return first_bytes<Count>(std::ranges::begin(source), what);
  } else {
    auto next = source;
    static_assert(sizeof *next == 1, "deserialize takes bytes");
    std::array<std::uint8_t, Count> bytes{};
    for (auto &byte : bytes) byte = static_cast<std::uint8_t>(*next++);
    return bytes;
  }
}

}  // namespace verbena::detail
