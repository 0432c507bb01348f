#pragma once

#include <infiniband/verbs.h>

#include <bit>
#include <cstdint>

namespace verbena::detail {

inline bool is_mtu(std::uint32_t bytes) {
  return std::has_single_bit(bytes) && bytes >= 256 && bytes <= 4096;
}
inline std::uint32_t bytes_of(ibv_mtu mtu) { return 128U << mtu; }
inline ibv_mtu mtu_of(std::uint32_t bytes) { return static_cast<ibv_mtu>(std::countr_zero(bytes / 128)); }

}  // namespace verbena::detail
