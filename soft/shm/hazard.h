#pragma once

#include <algorithm>
#include <utility>

#include "shm/layout.h"

namespace soft::shm {

// A writer says in its target's QP what it is about to touch, and only then checks that it still may. The
// owner withdraws a key or a QP, and only then looks for writers. Both orders are sequentially consistent.
// A reader takes none: it checks again after its copy. Taking a slot needs a locked instruction anyway, and
// membarrier would add microseconds to every deregistration.
//
//   63      38 37          30 29         15 14            0
//   ┌─────────┬──────────────┬─────────────┬───────────────┐
//   │  node   │ incarnation  │ key, or 0   │ its region    │
//   └─────────┴──────────────┴─────────────┴───────────────┘
class hazard {
 public:
  static constexpr std::uint64_t of(node_id writer, std::uint32_t incarnation) {
    return std::uint64_t{writer} << 38 | std::uint64_t{incarnation & 0xff} << 30;
  }
  static constexpr std::uint64_t on(std::uint32_t key, std::uint32_t region) {
    return digest(key) << 15 | digest(region);
  }
  static constexpr node_id writer_of(std::uint64_t word) { return static_cast<node_id>(word >> 38); }

  // Whether somebody is writing to the QP as it is now, with that key or any.
  static bool is_held(queue_pair const &target, std::optional<std::uint32_t> key = std::nullopt) {
    auto const incarnation = target.now.load().incarnation & 0xff;
    return std::ranges::any_of(target.hazards, [&](std::uint64_t word) {
      return word != 0 && (word >> 30 & 0xff) == incarnation &&
             (!key || (word >> 15 & digests) == digest(*key) || (word & digests) == digest(*key));
    });
  }

  // It is false if the QP has no hazard slot free.
  hazard(queue_pair &target, std::uint64_t word) : word_(word) {
    for (auto &each : target.hazards) {
      if (std::uint64_t free = 0; each.compare_exchange_strong(free, word)) {
        slot_ = &each;
        break;
      }
    }
  }
  hazard(hazard const &) = delete;
  ~hazard() { release(); }

  explicit operator bool() const { return slot_ != nullptr; }
  void name(std::uint32_t key, std::uint32_t region) const { *slot_ = word_ | on(key, region); }
  // Pairs with the loads in is_held().
  void release() {
    if (slot_ != nullptr) std::exchange(slot_, nullptr)->store(0, std::memory_order_release);
  }

 private:
  static constexpr std::uint64_t digests = 0x7fff;
  static constexpr std::uint64_t digest(std::uint32_t key) { return key::index_of(key) % digests + 1; }

  std::uint64_t word_;
  std::atomic<std::uint64_t> *slot_ = nullptr;
};

}  // namespace soft::shm
