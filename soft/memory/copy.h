#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <span>

#include "shared/layout.h"

namespace soft {

// The commonest request has one entry, which is not empty. This stands in for `gathered` there, so that
// the loops over its parts compile to nothing.
class contiguous {
 public:
  static bool suits(std::span<ibv_sge const> list) { return list.size() == 1 && list.front().length != 0; }

  void add(void *data, std::size_t size) { part_ = {data, size}; }

  std::span<iovec const, 1> parts() const { return std::span<iovec const, 1>(&part_, 1); }
  std::size_t length() const { return part_.iov_len; }

 private:
  iovec part_{};
};

// A request's own bytes, in our address space. No part is empty.
class gathered {
 public:
  gathered() = default;
  gathered(contiguous const &single) { add(single.parts().front().iov_base, single.length()); }

  void add(void *data, std::size_t size) {
    parts_[count_++] = {data, size};
    length_ += size;
  }

  std::span<iovec const> parts() const { return {parts_.data(), count_}; }
  std::size_t length() const { return length_; }

  gathered slice(std::size_t offset, std::size_t size) const {
    gathered taken;
    for (auto const &part : parts()) {
      auto const skipped = std::min(offset, part.iov_len);
      auto const count = std::min(part.iov_len - skipped, size - taken.length());
      if (count != 0) taken.add(static_cast<std::byte *>(part.iov_base) + skipped, count);
      offset -= skipped;
    }
    return taken;
  }

 private:
  std::array<iovec, shared::max_entries> parts_;
  std::size_t count_ = 0;
  std::size_t length_ = 0;
};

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

inline constexpr std::size_t longest_short_copy = 32;
static_assert(sizeof(shared::completion::message) <= longest_short_copy);

// From 1 byte up. A call would cost more than these do.
[[gnu::always_inline]] inline void copy_short(std::byte *to, std::byte const *from, std::size_t size) {
  if (size >= 8 && size <= 16) [[likely]]
    return copy_ends<8>(to, from, size);
  if (size > 16) return copy_ends<16>(to, from, size);
  if (size >= 4) return copy_ends<4>(to, from, size);
  return size >= 2 ? copy_ends<2>(to, from, size) : copy_ends<1>(to, from, size);
}

[[gnu::always_inline]] inline void copy_bytes(void *to, void const *from, std::size_t size) {
  if (size <= longest_short_copy) [[likely]] {
    copy_short(static_cast<std::byte *>(to), static_cast<std::byte const *>(from), size);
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
    std::memmove(to, from, body);
  // Pairs with the target's load, when it polls on this word.
  std::atomic_ref(*reinterpret_cast<Word *>(to + body)).store(last, std::memory_order_release);
  return true;
}

// Programs poll on a write's last byte or word, so that lands last, and whole.
[[gnu::always_inline]] inline void copy_in_order(std::byte *to, std::byte const *from, std::size_t size) {
  if (!copy_ending_in<std::uint64_t>(to, from, size) && !copy_ending_in<std::uint32_t>(to, from, size))
      [[unlikely]] {
    copy_ending_in<std::uint8_t>(to, from, size);
  }
}

[[gnu::always_inline]] inline void copy_to(std::byte *to, auto const &from) {
  for (auto const &part : from.parts()) {
    copy_in_order(to, static_cast<std::byte const *>(part.iov_base), part.iov_len);
    to += part.iov_len;
  }
}

[[gnu::always_inline]] inline void unpack(std::byte const *from, auto const &parts) {
  for (auto const &part : parts) {
    copy_bytes(part.iov_base, from, part.iov_len);
    from += part.iov_len;
  }
}

[[gnu::always_inline]] inline void pack(std::byte *to, auto const &parts) {
  for (auto const &part : parts) {
    copy_bytes(to, part.iov_base, part.iov_len);
    to += part.iov_len;
  }
}

inline void copy_from(std::byte const *from, auto const &to) { unpack(from, to.parts()); }

// Checks a scatter or gather list against our own keys, and finds its first `most` bytes.
[[gnu::always_inline]] inline bool gather(shared::segment const &own, std::uint32_t domain,
                                          std::uint32_t rights, auto list, auto &into,
                                          std::size_t most = SIZE_MAX) {
  for (auto const &entry : list) {
    auto const size = std::min<std::size_t>(entry.length, most - into.length());
    if (size == 0) continue;
    auto const *key = own.find_key(entry.lkey, domain, rights, entry.addr, size);
    if (key == nullptr) return false;
    into.add(reinterpret_cast<void *>(key->address + (entry.addr - key->start)), size);
  }
  return true;
}

}  // namespace soft
