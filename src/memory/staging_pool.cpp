#include "memory/staging_pool.h"

namespace verbena::detail {

staging_pool::~staging_pool() {
  for (buffer_store *each : stores_) {
    if (each != nullptr) each->close();
  }
}

loan *staging_pool::take_slowly(std::size_t size) {
  auto &own = stores_[thread_seat::claim()];
  if (own == nullptr) {
    std::scoped_lock const lock(opening_);
    if (own == nullptr) own = buffer_store::open(domain_, {.cap = SIZE_MAX}, largest_kept);
  }
  return own.load()->try_take(size);
}

}  // namespace verbena::detail
