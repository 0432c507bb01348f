#include "shared/heap.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "os/mapping.h"

namespace soft {

heap::block heap::allocate(std::size_t size) {
  size = std::bit_ceil(std::max(size, shared::cache_line));
  auto const order = static_cast<unsigned>(std::countr_zero(size));
  require(order < freed_.size(), ENOMEM);
  std::scoped_lock const lock(mutex_);
  if (auto &freed = freed_[order]; !freed.empty()) {
    auto const offset = freed.back();
    freed.pop_back();
    return {this, offset, order};
  }
  auto const alignment = std::min(size, page_size());
  auto const start = (end_ + alignment - 1) / alignment * alignment;
  require(start + size <= shared::segment_size, ENOMEM);
  end_ = start + size;
  return {this, static_cast<shared::offset>(start), order};
}

void heap::release(shared::offset offset, unsigned order) {
  auto *data = segment_.at<std::byte>(offset);
  auto const size = std::size_t{1} << order;
  if (size < page_size() || madvise(data, size, MADV_REMOVE) != 0) std::memset(data, 0, size);
  std::scoped_lock const lock(mutex_);
  freed_[order].push_back(offset);
}

}  // namespace soft
