#include "memory/staging_pool.h"

namespace verbena::detail {

staging_pool::~staging_pool() {
  for (buffer_store *each : stores_) {
    if (each != nullptr) each->close();
  }
}

void staging_pool::grow_at_once_for(std::size_t count, std::size_t size) {
  own_store().grow_for(std::min<std::size_t>(
      {count * std::bit_ceil(size), largest_kept, std::bit_floor(domain_->port.limits.max_mr_size)}));
}

buffer_store &staging_pool::own_store() {
  domain_->port.mark.refuse_if_inherited("a pd");
  auto &own = stores_[thread_seat::claim()];
  if (own == nullptr) {
    std::scoped_lock const lock(opening_);
    if (own == nullptr) own = buffer_store::open(domain_, {.cap = SIZE_MAX}, largest_kept);
  }
  return *own;
}

}  // namespace verbena::detail
