#pragma once

#include <memory>
#include <utility>

#include <verbena/local_slice.h>

namespace verbena::detail {

// What a borrower sees of a pool's buffer.
struct loan {
  local_slice bytes;
  std::uint32_t rkey = 0;
  bool has_huge_pages = false;
};

void give_back(loan &ended) noexcept;

// A registered buffer on loan. Any thread may drop it, and it may outlive its pool.
class pooled {
 public:
  pooled() = default;
  explicit pooled(loan *taken) : loan_(taken) {}
  pooled(pooled &&other) noexcept : loan_(std::exchange(other.loan_, nullptr)) {}
  pooled &operator=(pooled other) noexcept {
    std::swap(loan_, other.loan_);
    return *this;
  }
  ~pooled() {
    if (loan_ != nullptr) give_back(*loan_);
  }

  void swap(pooled &other) noexcept { std::swap(loan_, other.loan_); }
  explicit operator bool() const { return loan_ != nullptr; }
  loan const &terms() const { return loan_ != nullptr ? *loan_ : nothing; }
  local_slice const &slice() const { return terms().bytes; }

 private:
  static constexpr loan nothing{};

  loan *loan_ = nullptr;
};

}  // namespace verbena::detail
