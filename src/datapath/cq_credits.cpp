#include "datapath/cq_credits.h"

#include "base/errors.h"

namespace verbena::detail {

// A device that refuses has shown us its limit.
bool cq_credits::grow() {
  auto const wanted = std::min(std::max(2 * size_, 32U), most_);
  if (wanted <= size_ || wanted - wanted / 16 * 8 < shares()) return false;
  obstacle_ = ibv_resize_cq(&queue_, static_cast<int>(wanted));
  (obstacle_ == 0 ? size_ : most_) = obstacle_ == 0 ? wanted : size_;
  return obstacle_ == 0;
}

std::string cq_credits::why_fixed() const {
  int const number = obstacle_;
  return number != 0 ? errno_code(number).message() : "the device allows no more";
}

std::uint32_t cq_credits::make_free(std::uint32_t count) {
  while (shares() - reserved_ < count && grow()) {
  }
  return std::min(count, shares() - reserved_);
}

std::uint32_t cq_credits::reserve_least(std::uint32_t count) {
  std::scoped_lock const lock(mutex_);
  if (make_free(count) < count) {
    throw failure(
        errno_code(ENOSPC),
        "a QP needs {} entries of a CQ of {}, which has {} of its {} shares left and cannot grow ({}): "
        "make the CQ larger, or give the QP another",
        count, size_, shares() - reserved_, shares(), why_fixed());
  }
  reserved_ += count;
  return count;
}

std::uint32_t cq_credits::reserve_up_to(std::uint32_t count) {
  std::scoped_lock const lock(mutex_);
  count = make_free(count);
  reserved_ += count;
  return count;
}

void cq_credits::release(std::uint32_t count) {
  std::scoped_lock const lock(mutex_);
  reserved_ -= count;
}

void cq_credits::make_spare(std::uint32_t count) {
  std::scoped_lock const lock(mutex_);
  while (spare() < count && grow()) {
  }
}

bool cq_credits::has_room_for(std::uint32_t count) const {
  std::scoped_lock const lock(mutex_);
  return reserved_ == 0 || reserved_ + count <= shares() / 2;
}

std::uint32_t cq_credits::size() const {
  std::scoped_lock const lock(mutex_);
  return size_;
}

std::uint32_t cq_credits::borrow(side which, std::uint32_t count) {
  std::scoped_lock const lock(mutex_);
  count = std::min(count, spare() - borrowed_[index(which)]);
  borrowed_[index(which)] += count;
  return count;
}

void cq_credits::repay(side which, std::uint32_t count) {
  std::scoped_lock const lock(mutex_);
  borrowed_[index(which)] -= count;
}

}  // namespace verbena::detail
