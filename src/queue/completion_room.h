#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>

namespace verbena::detail {

enum class side : std::uint8_t { receives, sends };

// Counts what could still complete into a CQ: unsignalled requests too, since a flush completes them.
// Neither side may fill more than three quarters, so at the device's limit neither starves the other.
class completion_room {
 public:
  completion_room(ibv_cq &queue, std::uint32_t most)
      : queue_(queue), most_(most), capacity_(std::min(static_cast<std::uint32_t>(queue.cqe), most)) {}

  std::uint32_t left_for(side which) const {
    return std::min(capacity_ - used_[0] - used_[1], capacity_ - capacity_ / 4 - used_by(which));
  }
  std::uint32_t used_by(side which) const { return used_[static_cast<std::size_t>(which)]; }

  void take(side which, std::uint32_t count) { used_[static_cast<std::size_t>(which)] += count; }
  void give_back(side which, std::uint32_t count) { used_[static_cast<std::size_t>(which)] -= count; }

  // Doubles the CQ, and tells whether it could. A device that refuses has shown us its limit.
  bool grow() {
    if (capacity_ == most_) return false;
    auto const wanted = std::min(2 * capacity_, most_);
    if (int const error = ibv_resize_cq(&queue_, static_cast<int>(wanted)); error != 0) {
      most_ = capacity_;
      obstacle_ = error;
      return false;
    }
    capacity_ = wanted;
    return true;
  }
  // The errno that says why it cannot grow.
  int obstacle() const { return obstacle_; }

 private:
  ibv_cq &queue_;
  std::uint32_t most_;
  std::uint32_t capacity_;
  std::array<std::uint32_t, 2> used_{};
  int obstacle_ = ENOSPC;
};

}  // namespace verbena::detail
