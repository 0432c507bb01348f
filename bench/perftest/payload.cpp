#include "payload.h"

#include <fmt/format.h>

#include <stdexcept>

namespace bench {
namespace {

// Never zero, and it does not repeat from page to page, so lost and misplaced bytes both show.
std::byte body_byte(std::size_t offset) {
  return static_cast<std::byte>(static_cast<std::uint32_t>(offset) * 0x9e3779b1U >> 24 | 1);
}

}  // namespace

void wrong_data(std::string_view what, std::uint64_t found, std::uint64_t expected) {
  throw std::runtime_error(fmt::format("wrong data: {} is {}, and should be {}", what, found, expected));
}

void fill_body(std::span<std::byte> payload) {
  for (auto offset = stamp_size; offset < payload.size(); ++offset) payload[offset] = body_byte(offset);
}

void check_body(std::span<std::byte const> payload) {
  for (auto offset = stamp_size; offset < payload.size(); ++offset) {
    if (payload[offset] == body_byte(offset)) continue;
    wrong_data(fmt::format("byte {} of a payload", offset), std::to_integer<unsigned>(payload[offset]),
               std::to_integer<unsigned>(body_byte(offset)));
  }
}

payloads::payloads(verbena::pd &domain, std::size_t count, std::size_t size, verbena::access rights)
    : memory_(domain.allocate(count * size, rights)), count_(count), size_(size) {
  for (std::size_t index = 0; index < count; ++index) {
    stamp((*this)[index].bytes(), index);
    fill_body((*this)[index].bytes());
  }
}

void payloads::check_bodies() const {
  for (std::size_t index = 0; index < count_; ++index) check_body((*this)[index].bytes());
}

std::uint32_t deepest_that_fits(std::uint32_t depth, std::function<void(std::uint32_t)> const &allocate) {
  for (;; depth /= 2) {
    try {
      allocate(depth);
      return depth;
    } catch (verbena::error const &failure) {
      if (depth == 1 || failure.code() != std::errc::not_enough_memory) throw;
    }
  }
}

}  // namespace bench
