#pragma once

#include "shm/layout.h"

namespace soft {

// The regions that a queue has used lately, kept where they are cheap to check. Only a request that has
// passed the full checks adds one, and its user empties it when their process begins a new epoch.
class key_cache {
 public:
  // What a use may need besides the rights of verbs.
  static constexpr std::uint32_t mapped = 1U << 8;    // its bytes are in our address space
  static constexpr std::uint32_t in_place = 1U << 9;  // its owner's CPU finds them where requests name them

  struct entry {
    [[gnu::always_inline]] bool allows(std::uint32_t key, std::uint64_t address, std::uint64_t size,
                                       std::uint32_t needs) const {
      std::uint64_t end = 0;
      return __builtin_expect(key == value && (lacks & needs) == 0 &&
                                  !__builtin_add_overflow(address - start, size, &end) && end <= length,
                              true);
    }
    [[gnu::always_inline]] std::byte *at(std::uint64_t address) const {
      return reinterpret_cast<std::byte *>(address + shift);
    }

    std::uint32_t value = 0;
    std::uint32_t lacks = 0;
    std::uint64_t start = 0;
    std::uint64_t length = 0;
    std::uint64_t shift = 0;   // from a request's address to ours
    std::uint64_t hazard = 0;  // that a writer takes
  };

  [[gnu::always_inline]] entry const &place_of(std::uint32_t key) const { return entries_[key >> 8 & mask]; }

  void add(shm::versioned<shm::key>::snapshot const &region, std::byte const *bytes, std::uint32_t rights,
           std::uint64_t hazard = 0) {
    if (region.kind != shm::key_kind::region) return;
    bool const is_in_place = region.start == region.address && !region.is_device_memory;
    entries_[region.value() >> 8 & mask] = {
        region.value(),
        ~((region.access & rights) | (bytes != nullptr ? mapped : 0) | (is_in_place ? in_place : 0)),
        region.start,
        region.length,
        reinterpret_cast<std::uint64_t>(bytes) - region.start,
        hazard};
  }
  void clear() { entries_ = {}; }

 private:
  static constexpr std::uint32_t mask = 3;
  std::array<entry, mask + 1> entries_;
};

}  // namespace soft
