#pragma once

#include <verbena/qp.h>

#include <algorithm>
#include <functional>
#include <optional>

#include "request.h"

// A payload begins with a stamp: its number, in up to 8 bytes. The body that follows is the same in all.
namespace bench {

inline constexpr std::size_t stamp_size = 8;

// The checks throw `std::runtime_error`, with what was found and what was expected.
[[noreturn]] void wrong_data(std::string_view what, std::uint64_t found, std::uint64_t expected);

inline void check_equal(std::string_view what, std::uint64_t found, std::uint64_t expected) {
  if (found != expected) wrong_data(what, found, expected);
}

// Inverted, so that memory which was never written is no payload.
constexpr std::byte stamp_byte(std::uint64_t number, std::size_t index) {
  return static_cast<std::byte>(~number >> 8 * index);
}

inline void stamp(std::span<std::byte> payload, std::uint64_t number) {
  for (std::size_t index = 0; index < std::min(payload.size(), stamp_size); ++index)
    payload[index] = stamp_byte(number, index);
}

inline void check_stamp(std::span<std::byte const> payload, std::uint64_t number) {
  for (std::size_t index = 0; index < std::min(payload.size(), stamp_size); ++index)
    check_equal("a byte of a payload's number", std::to_integer<unsigned>(payload[index]),
                std::to_integer<unsigned>(stamp_byte(number, index)));
}

inline void wipe(std::span<std::byte> payload) { std::ranges::fill(payload, std::byte{}); }

void fill_body(std::span<std::byte> payload);
void check_body(std::span<std::byte const> payload);

inline verbena::qp::transfer send_payload(verbena::qp &link, request const &asked,
                                          verbena::local_slice const &payload, std::uint32_t number) {
  if (asked.what == operation::send) return link.send(payload);
  return link.send_with_imm(payload, number);
}

// What `recv` gave for the message of that number.
inline void check_arrival(request const &asked,
                          std::pair<std::size_t, std::optional<std::uint32_t>> const &got,
                          std::uint32_t number) {
  check_equal("a message's length", got.first, asked.size);
  check_equal("a message's count of immediates", got.second.has_value(), asked.what != operation::send);
  if (got.second) check_equal("an immediate", *got.second, number);
}

// Payloads side by side in allocated memory, each stamped with its index.
class payloads {
 public:
  payloads() = default;
  payloads(verbena::pd &domain, std::size_t count, std::size_t size,
           verbena::access rights = verbena::access::none);

  verbena::local_slice operator[](std::size_t index) const { return memory_->slice(index * size_, size_); }
  verbena::local_mr const &memory() const { return *memory_; }
  void check_bodies() const;

 private:
  std::shared_ptr<verbena::local_mr> memory_;
  std::size_t count_ = 0;
  std::size_t size_ = 0;
};

// Calls `allocate(depth)`, and halves the depth for as long as locked memory is short. Gives the last.
std::uint32_t deepest_that_fits(std::uint32_t depth, std::function<void(std::uint32_t)> const &allocate);

}  // namespace bench
