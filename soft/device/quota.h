#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "os/failure.h"

namespace soft {

// A share of something that a limit bounds, held for as long as this lives.
class quota {
 public:
  quota() = default;
  // Fails with ENOMEM beyond the limit. `credit` is about to be given back.
  quota(char const *noun, std::atomic<std::uint64_t> &used, std::uint64_t limit, std::uint64_t amount = 1,
        std::uint64_t credit = 0)
      : used_(&used), amount_(amount) {
    if (used.fetch_add(amount) + amount - credit <= limit || amount == 0) return;
    used -= amount;
    fail(ENOMEM, "the process may have {} {}; it has {}, and this would add {}", limit, noun, used.load(),
         amount);
  }
  quota(quota &&other) noexcept : used_(other.used_), amount_(std::exchange(other.amount_, 0)) {}
  quota &operator=(quota other) noexcept {
    std::swap(used_, other.used_);
    std::swap(amount_, other.amount_);
    return *this;
  }
  ~quota() {
    if (amount_ != 0) *used_ -= amount_;
  }

  std::uint64_t amount() const { return amount_; }

 private:
  std::atomic<std::uint64_t> *used_ = nullptr;
  std::uint64_t amount_ = 0;
};

}  // namespace soft
