#pragma once

#include <verbena/detail/waiter.h>
#include <verbena/local_mr.h>

namespace verbena::detail {

[[noreturn]] void throw_null_region();

// Keeps a region that an operation was given by std::shared_ptr. One that owns its memory is held by a count
// of its own, at half the cost. Any other's memory may belong to the pointer's deleter, so that is copied.
class kept_region {
 public:
  VERBENA_DETAIL_INLINE kept_region(std::shared_ptr<local_mr> const &region) {
    if (!region) [[unlikely]]
      throw_null_region();
    counted_ = region->counted_;
    VERBENA_DETAIL_LIKELY(counted_ != nullptr) ? counted_->hold() : copy(region);
  }
  kept_region(kept_region const &other) noexcept : counted_(other.counted_) {
    counted_ != &other.copy_ ? counted_->hold() : copy(other.copy_.region);
  }
  VERBENA_DETAIL_INLINE ~kept_region() { counted_->drop(); }

 private:
  struct counted_copy : region_count {
    explicit counted_copy(std::shared_ptr<local_mr> const &of) : region_count(destroy), region(of) {}
    static void destroy(region_count &ended) { std::destroy_at(&static_cast<counted_copy &>(ended)); }

    std::shared_ptr<local_mr> region;
  };

  VERBENA_DETAIL_INLINE void copy(std::shared_ptr<local_mr> const &region) {
    counted_ = new (&copy_) counted_copy(region);
  }

  region_count *counted_;
  union {
    counted_copy copy_;
  };
};

}  // namespace verbena::detail
