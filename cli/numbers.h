#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdint>
#include <string>

#include "settings/numbers.h"

// Every numeric option takes one of these as its `transform`. Left alone, CLI11 reads 010 as eight.
namespace cli {

template <class Parse>
CLI::Validator in_range(Parse parse, char const *kind, std::uint64_t least, std::uint64_t most) {
  auto const to_decimal = [=](std::string &text) {
    auto const value = parse(text);
    if (!value || *value < least || *value > most)
      return fmt::format("give {} from {} to {}, not {:?}", kind, least, most, text);
    text = std::to_string(*value);
    return std::string();
  };
  return {to_decimal, fmt::format("{}..{}", least, most)};
}

inline CLI::Validator number_in(std::uint64_t least, std::uint64_t most) {
  return in_range(soft::parse_number<>, "a whole number", least, most);
}

inline CLI::Validator size_in(std::uint64_t least, std::uint64_t most) {
  return in_range(soft::parse_size, "a size, such as 512 or 4K,", least, most);
}

}  // namespace cli
