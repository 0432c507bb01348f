#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

// How every option of every command, and every setting of the device, reads a number.
namespace soft {

// Decimal digits and nothing else, so 010 is ten.
template <class Number = std::uint64_t>
std::optional<Number> parse_number(std::string_view text) {
  static_assert(!std::numeric_limits<Number>::is_signed, "from_chars would take a minus sign");
  Number value = 0;
  auto const [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// A number with an optional unit, in either case: 4096, 4096B, 4K, 4KB, 4Ki, 4KiB and "4 KiB" are the same.
inline std::optional<std::uint64_t> parse_size(std::string_view text) {
  auto const digits = text.substr(0, text.find_first_not_of("0123456789"));
  auto const count = parse_number(digits);
  std::string unit(text.substr(digits.size()));
  std::ranges::transform(unit, unit.begin(), [](unsigned char letter) { return std::toupper(letter); });
  if (unit.size() > 1 && unit.starts_with(' ')) unit.erase(0, 1);
  if (unit.ends_with('B')) unit.pop_back();
  if (!count || unit.empty()) return count;

  auto const prefix = std::string_view("KMGT").find(unit.front());
  if (prefix == std::string_view::npos || (unit.size() > 1 && unit.substr(1) != "I")) return std::nullopt;
  auto const shift = 10 * (prefix + 1);
  if (*count > std::numeric_limits<std::uint64_t>::max() >> shift) return std::nullopt;
  return *count << shift;
}

}  // namespace soft
