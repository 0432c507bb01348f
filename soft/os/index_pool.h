#pragma once

#include <cstdint>
#include <deque>
#include <mutex>

#include "os/failure.h"

namespace soft {

// Hands out the rows of a table. A freed row rests until `rest` others are free too, so that a stale
// number seldom names a new object.
class index_pool {
 public:
  // Holds a row while it lives.
  struct lease {
    explicit lease(index_pool &from) : pool(&from), index(from.take()) {}
    lease(lease const &) = delete;
    ~lease() {
      if (pool != nullptr) pool->give_back(index);
    }

    std::uint32_t release() {
      pool = nullptr;
      return index;
    }

    index_pool *pool;
    std::uint32_t index;
  };

  index_pool(char const *noun, std::uint32_t first, std::uint32_t end, std::uint32_t rest)
      : noun_(noun), next_(first), end_(end), rest_(rest) {}

  std::uint32_t take() {
    std::scoped_lock const lock(mutex_);
    if (freed_.size() <= rest_ && next_ < end_) return next_++;
    require(!freed_.empty(), ENOMEM, "the process has all the {} that it may: {}", noun_, end_);
    auto const index = freed_.front();
    freed_.pop_front();
    return index;
  }

  void give_back(std::uint32_t index) {
    std::scoped_lock const lock(mutex_);
    freed_.push_back(index);
  }

 private:
  char const *noun_;
  std::mutex mutex_;
  std::deque<std::uint32_t> freed_;
  std::uint32_t next_;
  std::uint32_t end_;
  std::uint32_t rest_;
};

}  // namespace soft
