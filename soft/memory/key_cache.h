#pragma once

#include "shm/layout.h"

namespace soft {

// The regions that a queue has used lately, kept where they are cheap to check. Only a request that has
// passed the full checks adds one, and its user empties it when their process begins a new epoch.
class key_cache {
 public:
  // All need the bytes in our address space, but for the last: its owner's CPU finds them where requests name
  // them.
  enum use { local_read, local_write, remote_read, remote_write, remote_atomic, write_by_owner };

  static constexpr use use_of(std::uint32_t right) {
    if (right == IBV_ACCESS_REMOTE_READ) return remote_read;
    if (right == IBV_ACCESS_REMOTE_WRITE) return remote_write;
    if (right == IBV_ACCESS_REMOTE_ATOMIC) return remote_atomic;
    return right == IBV_ACCESS_LOCAL_WRITE ? local_write : local_read;
  }

  struct entry {
    [[gnu::always_inline]] bool allows(std::uint32_t key, std::uint64_t address, std::uint64_t size,
                                       use wanted) const {
      std::uint64_t end = 0;
      return __builtin_expect(
          key == key_for[wanted] && !__builtin_add_overflow(address - start, size, &end) && end <= length,
          true);
    }
    [[gnu::always_inline]] std::byte *at(std::uint64_t address) const {
      return reinterpret_cast<std::byte *>(address + shift);
    }

    std::array<std::uint32_t, 8> key_for;  // by use: the key, or one that never leads to this entry
    std::uint64_t start;
    std::uint64_t length;
    std::uint64_t shift;   // from a request's address to ours
    std::uint64_t hazard;  // that a writer takes
  };

  [[gnu::always_inline]] entry const &place_of(std::uint32_t key) const {
    auto const *found = reinterpret_cast<std::byte const *>(this) + (key >> 2 & mask * sizeof(entry));
    asm("" : "+r"(found));  // g++ would work the address out again for each field.
    return *reinterpret_cast<entry const *>(found);
  }

  void add(shm::versioned<shm::key>::snapshot const &region, std::byte const *bytes, std::uint32_t rights,
           std::uint64_t hazard = 0) {
    if (region.kind != shm::key_kind::region) return;
    auto const key = region.value();
    auto &kept = entries_[key >> 8 & mask] = {
        {}, region.start, region.length, reinterpret_cast<std::uint64_t>(bytes) - region.start, hazard};
    kept.key_for.fill(~key);
    rights &= region.access;
    for (std::uint32_t const right : {0U, 1U << 0, 1U << 1, 1U << 2, 1U << 3}) {
      if (bytes != nullptr && (rights & right) == right) kept.key_for[use_of(right)] = key;
    }
    if ((rights & IBV_ACCESS_LOCAL_WRITE) != 0 && region.start == region.address && !region.is_device_memory)
      kept.key_for[write_by_owner] = key;
  }
  void clear() { entries_ = {}; }

 private:
  static constexpr std::uint32_t mask = 3;
  static_assert(sizeof(entry) == 1 << (8 - 2), "one shift turns a key's index into an entry's place");
  std::array<entry, mask + 1> entries_{};
};

}  // namespace soft
