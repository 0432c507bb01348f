#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace soft {

// What the device can do. These values are the ceilings: a NIC's row lowers some, and --limit has the last
// word.
struct limits {
  std::uint64_t queue_depth = 32768;
  std::uint64_t srq_depth = 32767;  // 0 for no SRQs
  std::uint64_t cq_depth = (1U << 22) - 1;
  std::uint64_t inline_size = 1024;
  std::uint64_t entries = 30;
  std::uint64_t read_depth = 16;
  std::uint64_t message_size = 1U << 30;
  std::uint64_t region_size = ~std::uint64_t{0};
  std::uint64_t mtu = 4096;
  std::uint64_t pinned_bytes = ~std::uint64_t{0};
  std::uint64_t domains = 1U << 23;
  std::uint64_t cqs = 1U << 24;
  std::uint64_t address_handles = 1U << 24;

  // Each is 1 while the device has that feature.
  std::uint64_t windows = 1;
  std::uint64_t type_2_windows = 1;
  std::uint64_t umr = 1;
  std::uint64_t on_demand = 1;
  std::uint64_t atomics = 1;
  std::uint64_t cq_resize = 1;
  std::uint64_t srq_resize = 1;
  std::uint64_t last_wqe_event = 1;
  std::uint64_t uc = 1;
  std::uint64_t multicast = 1;
  std::uint64_t rereg = 1;
  std::uint64_t extended_cq = 1;
  std::uint64_t extended_qp = 1;

  // Applies one NAME=VALUE, or throws std::invalid_argument.
  void set(std::string_view assignment);
  // Each as set() takes it, but for those that have no bound.
  std::vector<std::string> assignments() const;
};

}  // namespace soft
