#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

namespace soft {

// Its first and last `Size` bytes, which may overlap.
template <std::size_t Size>
[[gnu::always_inline]] inline void copy_ends(std::byte *to, std::byte const *from, std::size_t size) {
  std::array<std::byte, Size> first;
  std::array<std::byte, Size> last;
  std::memcpy(&first, from, Size);
  std::memcpy(&last, from + size - Size, Size);
  std::memcpy(to, &first, Size);
  std::memcpy(to + size - Size, &last, Size);
}

inline constexpr std::size_t longest_short_copy = 64;

// From 1 byte up. A call would cost more than these do.
[[gnu::always_inline]] inline void copy_short(std::byte *to, std::byte const *from, std::size_t size) {
  if (size - 8 <= 8) [[likely]]
    return copy_ends<8>(to, from, size);
  if (size > 32) return copy_ends<32>(to, from, size);
  if (size > 16) return copy_ends<16>(to, from, size);
  if (size >= 4) return copy_ends<4>(to, from, size);
  return size >= 2 ? copy_ends<2>(to, from, size) : copy_ends<1>(to, from, size);
}

[[gnu::always_inline]] inline void copy_bytes(std::byte *to, std::byte const *from, std::size_t size) {
  if (size - 8 <= 8 || size <= longest_short_copy) [[likely]] {
    copy_short(to, from, size);
  } else {
    std::memmove(to, from, size);
  }
}

template <class Word>
[[gnu::always_inline]] inline bool copy_ending_in(std::byte *to, std::byte const *from, std::size_t size) {
  if (size < sizeof(Word) || reinterpret_cast<std::uintptr_t>(to + size) % sizeof(Word) != 0) return false;
  auto const body = size - sizeof(Word);
  Word last;
  std::memcpy(&last, from + body, sizeof last);
  if (body != 0) [[unlikely]]
    copy_bytes(to, from, body);
  // Pairs with the target's load, when it polls on this word.
  std::atomic_ref(*reinterpret_cast<Word *>(to + body)).store(last, std::memory_order_release);
  return true;
}

// Programs poll on a transfer's last byte or word, so that lands last, and whole.
[[gnu::always_inline]] inline void copy_in_order(std::byte *to, std::byte const *from, std::size_t size) {
  if (!copy_ending_in<std::uint64_t>(to, from, size) && !copy_ending_in<std::uint32_t>(to, from, size))
      [[unlikely]] {
    copy_ending_in<std::uint8_t>(to, from, size);
  }
}

// A request's own bytes, or a receive's, in our address space. No part is empty.
class local_bytes {
 public:
  void clear() {
    parts_.clear();
    length_ = 0;
  }
  void add(std::uint64_t address, std::size_t size) {
    if (size != 0) parts_.emplace_back(reinterpret_cast<std::byte *>(address), size);
    length_ += size;
  }

  std::size_t length() const { return length_; }
  std::span<std::span<std::byte> const> parts() const { return parts_; }

  void pack(std::byte *to) const {
    for (auto const part : parts_) copy_bytes(std::exchange(to, to + part.size()), part.data(), part.size());
  }
  // The first `from.size()` bytes, after `skipped`.
  void unpack(std::span<std::byte const> from, std::size_t skipped = 0) const {
    for (auto part : parts_) {
      auto const before = std::min(skipped, part.size());
      auto const size = std::min(part.size() - before, from.size());
      if (size != 0) copy_bytes(part.data() + before, from.data(), size);
      skipped -= before;
      from = from.subspan(size);
    }
  }

 private:
  std::vector<std::span<std::byte>> parts_;
  std::size_t length_ = 0;
};

}  // namespace soft
