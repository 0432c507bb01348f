#include "memory/buffer_pool.h"

#include <algorithm>
#include <bit>

namespace verbena::detail {

local_slice buffer_pool::take(std::size_t size) {
  std::scoped_lock const lock(mutex_);
  if (size > largest_kept) return slabs_.emplace_back(port_, domain_, size, access::none).whole();
  size = std::bit_ceil(std::max(size, smallest));
  auto &[free, total] = classes_[std::bit_width(size)];
  if (free.empty()) {
    auto const count =
        std::max<std::size_t>(std::min<std::size_t>(slab_size, port_.limits.max_mr_size) / size, 1);
    // Room for every buffer, so that giving one back cannot fail.
    free.reserve(std::bit_ceil(total + count));
    auto const slab = slabs_.emplace_back(port_, domain_, count * size, access::none).whole();
    for (auto index = count; index != 0; --index) free.push_back(slab.slice((index - 1) * size, size));
    total += count;
  }
  auto const buffer = free.back();
  free.pop_back();
  return buffer;
}

void buffer_pool::give_back(local_slice const &buffer) noexcept {
  std::scoped_lock const lock(mutex_);
  if (buffer.length() <= largest_kept) {
    classes_[std::bit_width(buffer.length())].free.push_back(buffer);
  } else {
    slabs_.remove_if([&](registration const &slab) { return slab.whole().addr() == buffer.addr(); });
  }
}

void pooled::give_back() noexcept { pool_->give_back(buffer_); }

}  // namespace verbena::detail
