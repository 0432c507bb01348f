#pragma once

#include <mutex>
#include <vector>

#include "os/descriptor.h"
#include "os/mapping.h"
#include "shm/segment.h"

namespace soft::shm {

// Our own segment, which grows as blocks are carved out of it, in powers of two. They come zeroed.
class heap final : public segment {
 public:
  class block {
   public:
    block() = default;
    block(block &&other) noexcept { swap(other); }
    block &operator=(block other) noexcept {
      swap(other);
      return *this;
    }
    ~block() {
      if (owner_ != nullptr) owner_->release(place_, order_);
    }

    shm::offset offset() const { return place_; }

   private:
    friend heap;
    block(heap *owner, shm::offset place, unsigned order) : owner_(owner), place_(place), order_(order) {}
    void swap(block &other) noexcept {
      std::swap(owner_, other.owner_);
      std::swap(place_, other.place_);
      std::swap(order_, other.order_);
    }

    heap *owner_ = nullptr;
    shm::offset place_ = 0;
    unsigned order_ = 0;
  };

  heap();

  // One that is larger than a chunk begins with a chunk, and is contiguous only in its offsets.
  block allocate(std::size_t size);

  template <class Row, std::uint32_t Count>
  Row &row(table<Row, Count> header::*rows, std::uint32_t index) {
    constexpr auto in_page = table<Row, Count>::rows_in_page;
    if (auto &page = (head().*rows).pages[index / in_page]; page == 0) {
      std::scoped_lock const lock(mutex_);
      if (page == 0) page = carve(in_page * sizeof(Row));
    }
    return *find(rows, index);
  }

  descriptor &file() { return file_; }

 private:
  std::byte *map_chunk(std::size_t index) override;
  offset carve(std::size_t size);
  void release(offset place, unsigned order);

  descriptor file_;
  std::mutex mutex_;
  std::vector<mapping> mapped_;
  std::size_t end_ = 0;
  std::array<std::vector<offset>, 32> freed_;
};

}  // namespace soft::shm
