#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

// What the device says of itself. Every process on a fabric sees the same one.
namespace soft::port {

inline constexpr std::uint8_t number = 1;
// Each reserves a part of the segment, in order to grow in place.
inline constexpr std::uint32_t max_shared_queues = 2048;

ibv_device &device();
__be64 guid();
ibv_device_attr_ex device_attributes();
ibv_port_attr attributes(bool is_down);

bool is_roce();
// 0 on RoCE.
std::uint16_t lid();

// The P_Key table. An empty slot holds 0.
std::uint16_t pkey_slots();
std::uint16_t pkey(std::uint16_t index);

// Two limited members of a partition cannot talk.
inline bool can_talk(std::uint16_t one, std::uint16_t other) {
  constexpr std::uint16_t partition = 0x7fff;
  return (one & partition) != 0 && ((one ^ other) & partition) == 0 && (one | other) > partition;
}

inline std::uint32_t bytes_of(ibv_mtu mtu) { return 128U << mtu; }

}  // namespace soft::port
