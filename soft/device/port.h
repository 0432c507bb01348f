#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

// What the device says of itself. Every process on a fabric sees the same one.
namespace soft::port {

inline constexpr std::uint8_t number = 1;
inline constexpr std::uint16_t default_pkey = 0xffff;
inline constexpr std::uint8_t max_read_depth = 16;
// Each reserves a part of the segment, in order to grow in place.
inline constexpr std::uint32_t max_shared_queues = 2048;

ibv_device &device();
__be64 guid();
ibv_device_attr_ex device_attributes();
ibv_port_attr attributes(bool is_down);

bool is_roce();
// 0 on RoCE.
std::uint16_t lid();

inline std::uint32_t bytes_of(ibv_mtu mtu) { return 128U << mtu; }

}  // namespace soft::port
