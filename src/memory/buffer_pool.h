#pragma once

#include <verbena/detail/pooled.h>

#include <array>
#include <list>
#include <mutex>
#include <vector>

#include "memory/registration.h"

namespace verbena::detail {

// Registered buffers of the library's own, in powers of two, with no remote access. It keeps as many as
// were ever out at once, so that in a steady state a loan is neither a system call nor an allocation.
class buffer_pool {
 public:
  // Beyond this size, registering costs less than copying.
  static constexpr std::size_t copy_limit = std::size_t{64} << 10;

  buffer_pool(open_port const &port, ibv_pd *domain) : port_(port), domain_(domain) {}

  // At least `size` bytes.
  local_slice take(std::size_t size);
  void give_back(local_slice const &buffer) noexcept;

 private:
  static constexpr std::size_t smallest = 64;
  static constexpr std::size_t slab_size = std::size_t{64} << 10;
  // A larger buffer has a registration to itself, which ends with the loan.
  static constexpr std::size_t largest_kept = std::size_t{4} << 20;

  struct size_class {
    std::vector<local_slice> free;
    std::size_t total = 0;
  };

  open_port const &port_;
  ibv_pd *domain_;
  std::mutex mutex_;
  std::list<registration> slabs_;
  std::array<size_class, 32> classes_;
};

}  // namespace verbena::detail
