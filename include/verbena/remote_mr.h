#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <vector>

#include <verbena/detail/bounds.h>

namespace verbena {
namespace detail {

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

}  // namespace detail

/// A range of a peer's memory, and the key to it. It is a plain value, and keeps nothing alive there.
class remote_mr {
 public:
  /// Address 8, length 8 and key 4, big-endian.
  static constexpr std::size_t serialized_size = 20;
  /// rdmapp's name for it.
  static constexpr std::size_t kSerializedSize = serialized_size;

  remote_mr() = default;
  remote_mr(void *addr, std::size_t length, std::uint32_t rkey)
      : address_(reinterpret_cast<std::uintptr_t>(addr)), length_(length), rkey_(rkey) {}

  /// An address in the peer: not for dereferencing.
  void *addr() const { return reinterpret_cast<void *>(address_); }
  std::size_t length() const { return length_; }
  std::uint32_t rkey() const { return rkey_; }

  /// Throws `errc::out_of_bounds` unless the range lies within this one.
  remote_mr slice(std::size_t offset, std::size_t size) const {
    detail::check_bounds(offset, size, length_);
    detail::check_bounds(offset, size, ~address_);  // One made by hand may pass the end of memory.
    return {reinterpret_cast<void *>(address_ + offset), size, rkey_};
  }
  /// From there to the end.
  remote_mr slice(std::size_t offset) const {
    return slice(offset, offset <= length_ ? length_ - offset : 0);
  }

  /// What a peer gives to `deserialize`.
  std::vector<std::uint8_t> serialize() const;

  /// Reads the first `serialized_size` bytes of an array, span or container, of any byte type. Throws
  /// `errc::out_of_bounds` if there are fewer, or if the range wraps around. A pointer or an iterator will do
  /// too, but then the caller must know that there are enough.
  template <class Bytes>
  static remote_mr deserialize(Bytes const &bytes) {
    return parse(detail::first_bytes<serialized_size>(bytes, "remote_mr"));
  }

 private:
  static remote_mr parse(std::span<std::uint8_t const, serialized_size> bytes);

  std::uint64_t address_ = 0;
  std::uint64_t length_ = 0;
  std::uint32_t rkey_ = 0;
};

}  // namespace verbena
