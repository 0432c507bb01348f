#pragma once

#include <memory>
#include <utility>

#include <verbena/local_slice.h>

namespace verbena::detail {

class buffer_pool;

// A registered buffer on loan from a pool, which it keeps alive.
class pooled {
 public:
  pooled() = default;
  pooled(std::shared_ptr<buffer_pool> pool, local_slice buffer) : pool_(std::move(pool)), buffer_(buffer) {}
  pooled(pooled &&other) noexcept
      : pool_(std::move(other.pool_)), buffer_(std::exchange(other.buffer_, {})) {}
  pooled &operator=(pooled other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(buffer_, other.buffer_);
    return *this;
  }
  ~pooled() {
    if (pool_) give_back();
  }

  explicit operator bool() const { return pool_ != nullptr; }
  local_slice const &slice() const { return buffer_; }

 private:
  void give_back() noexcept;

  std::shared_ptr<buffer_pool> pool_;
  local_slice buffer_;
};

}  // namespace verbena::detail
