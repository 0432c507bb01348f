#pragma once

#include <array>
#include <mutex>
#include <utility>
#include <vector>

#include "shared/layout.h"

namespace soft {

// Carves rings out of the rest of our own segment, in powers of two. Blocks come zeroed.
class heap {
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
      if (owner_ != nullptr) owner_->release(offset_, order_);
    }

    shared::offset offset() const { return offset_; }
    template <class T>
    T *as() const {
      return owner_->segment_.at<T>(offset_);
    }

   private:
    friend heap;
    block(heap *owner, shared::offset offset, unsigned order)
        : owner_(owner), offset_(offset), order_(order) {}
    void swap(block &other) noexcept {
      std::swap(owner_, other.owner_);
      std::swap(offset_, other.offset_);
      std::swap(order_, other.order_);
    }

    heap *owner_ = nullptr;
    shared::offset offset_ = 0;
    unsigned order_ = 0;
  };

  explicit heap(shared::segment &segment) : segment_(segment) {}

  block allocate(std::size_t size);

 private:
  void release(shared::offset offset, unsigned order);

  shared::segment &segment_;
  std::mutex mutex_;
  std::size_t end_ = sizeof(shared::segment);
  std::array<std::vector<shared::offset>, 32> freed_;
};

}  // namespace soft
