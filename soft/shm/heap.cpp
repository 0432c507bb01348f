#include "shm/heap.h"

#include <sys/resource.h>

#include <algorithm>
#include <cstring>

namespace soft::shm {

heap::heap() : file_(checked(memfd_create("verbena-device", MFD_CLOEXEC), "memfd_create")) {
  carve(sizeof(header));
}

std::byte *heap::map_chunk(std::size_t index) {
  fail(EFAULT, "a peer named chunk {} of the device's shared memory, which has no such chunk", index);
}

offset heap::carve(std::size_t size) {
  auto const round_up = [](std::size_t place, std::size_t unit) { return (place + unit - 1) / unit * unit; };
  auto start = round_up(end_, std::min(std::bit_floor(size), page_size()));
  if (start % chunk_size + size > chunk_size) start = round_up(start, chunk_size);
  require(start + size <= max_size, ENOMEM, "the process's queues would take more than {} bytes", max_size);
  while (mapped_.size() * chunk_size < start + size) {
    auto const length = mapped_.size() * chunk_size;
    // Going past the limit would raise SIGXFSZ.
    rlimit most{};
    getrlimit(RLIMIT_FSIZE, &most);
    require(length + chunk_size <= most.rlim_cur, EFBIG,
            "the process's queues would take more than the {} bytes that `ulimit -f` allows a file",
            most.rlim_cur);
    checked(ftruncate(file_.get(), static_cast<off_t>(length + chunk_size)), "ftruncate");
    mapped_.push_back(mapping::of_file(file_.get(), length, chunk_size, true));
    add_chunk(mapped_.size() - 1, mapped_.back().data());
  }
  end_ = start + size;
  return static_cast<offset>(start);
}

heap::block heap::allocate(std::size_t size) {
  size = std::bit_ceil(std::max(size, cache_line));
  auto const order = static_cast<unsigned>(std::countr_zero(size));
  std::scoped_lock const lock(mutex_);
  auto &freed = freed_.at(order);
  if (freed.empty()) return {this, carve(size), order};
  auto const place = freed.back();
  freed.pop_back();
  return {this, place, order};
}

void heap::release(offset place, unsigned order) {
  auto const size = std::size_t{1} << order;
  for (std::size_t done = 0; done < size; done += chunk_size) {
    auto *const part = &at<std::byte>(place + done);
    auto const length = std::min(size, chunk_size);
    if (length < page_size() || madvise(part, length, MADV_REMOVE) != 0) std::memset(part, 0, length);
  }
  std::scoped_lock const lock(mutex_);
  freed_[order].push_back(place);
}

}  // namespace soft::shm
