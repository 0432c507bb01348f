#pragma once

#include "memory/buffer_store.h"

namespace verbena::detail {

// The library's own buffers in one domain, with no remote access. It has no cap, so nobody ever waits. A
// domain may serve many loops, so each thread has a store to itself.
class staging_pool {
 public:
  // Beyond this size, registering costs less than copying.
  static constexpr std::size_t copy_limit = std::size_t{64} << 10;

  explicit staging_pool(std::shared_ptr<native_domain const> domain) : domain_(std::move(domain)) {}
  ~staging_pool();

  // At least `size` bytes.
  pooled take(std::size_t size) {
    // Pairs with the store in own_store(), for the threads that have no seat and so share an entry.
    auto *const own = stores_[thread_seat::current()].load(std::memory_order_acquire);
    auto *const at_hand = own != nullptr ? own->take_quickly(size) : nullptr;
    return pooled(at_hand != nullptr ? at_hand : own_store().try_take(size));
  }

  // For a caller that is about to take that many buffers, so that they lie in few regions.
  void grow_at_once_for(std::size_t count, std::size_t size);

 private:
  static constexpr std::size_t largest_kept = std::size_t{4} << 20;

  buffer_store &own_store();

  std::shared_ptr<native_domain const> domain_;
  std::mutex opening_;
  std::array<std::atomic<buffer_store *>, thread_seat::count> stores_{};
};

}  // namespace verbena::detail
