#pragma once

#include <algorithm>
#include <chrono>

namespace verbena::detail {

// How long an adaptive loop spins before it sleeps. Spinning that ends in sleep was wasted, and on a shared
// core it kept the peer from running, so it halves. Now and then the whole budget is tried again: two
// loops that both gave up would otherwise wake each other for ever.
class spin_budget {
 public:
  explicit spin_budget(std::chrono::nanoseconds most)
      : most_(std::max(most, std::chrono::nanoseconds::zero())), current_(most_) {}

  std::chrono::nanoseconds limit() const { return sleeps_ % retry_every == 0 ? most_ : current_; }

  void paid_off() { current_ = most_; }
  void was_wasted() {
    current_ = std::min(most_, std::max(current_ / 2, least));
    ++sleeps_;
  }

 private:
  static constexpr std::chrono::nanoseconds least = std::chrono::microseconds(1);
  static constexpr unsigned retry_every = 32;

  std::chrono::nanoseconds most_;
  std::chrono::nanoseconds current_;
  unsigned sleeps_ = 0;
};

}  // namespace verbena::detail
