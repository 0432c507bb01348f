#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>

namespace verbena::detail {

enum class side : std::uint8_t { receives, sends };

constexpr std::size_t index(side which) { return static_cast<std::size_t>(which); }

// Counts what could still complete into a CQ: unsignalled requests too, since a flush completes them.
// Neither side may fill more than three quarters, so at the device's limit neither starves the other.
class completion_room {
 public:
  completion_room(ibv_cq &queue, std::uint32_t most) : queue_(queue), most_(most) {
    widen_to(std::min(static_cast<std::uint32_t>(queue.cqe), most));
  }

  bool has_any_for(side which) const { return left_ != 0 && shares_left_[index(which)] != 0; }
  std::uint32_t left_for(side which) const { return std::min(left_, shares_left_[index(which)]); }
  std::uint32_t used_by(side which) const { return share_of(capacity_) - shares_left_[index(which)]; }

  void take(side which, std::uint32_t count) {
    left_ -= count;
    shares_left_[index(which)] -= count;
  }
  void give_back(side which, std::uint32_t count) {
    left_ += count;
    shares_left_[index(which)] += count;
  }

  // Doubles the CQ, and tells whether it could. A device that refuses has shown us its limit.
  bool grow() {
    if (capacity_ == most_) return false;
    auto const wanted = std::min(2 * capacity_, most_);
    if (int const error = ibv_resize_cq(&queue_, static_cast<int>(wanted)); error != 0) {
      most_ = capacity_;
      obstacle_ = error;
      return false;
    }
    widen_to(wanted);
    return true;
  }
  // The errno that says why it cannot grow.
  int obstacle() const { return obstacle_; }

 private:
  static std::uint32_t share_of(std::uint32_t capacity) { return capacity - capacity / 4; }

  void widen_to(std::uint32_t capacity) {
    left_ += capacity - capacity_;
    for (auto &share : shares_left_) share += share_of(capacity) - share_of(capacity_);
    capacity_ = capacity;
  }

  ibv_cq &queue_;
  std::uint32_t most_;
  std::uint32_t capacity_ = 0;
  std::uint32_t left_ = 0;
  std::array<std::uint32_t, 2> shares_left_{};
  int obstacle_ = ENOSPC;
};

}  // namespace verbena::detail
