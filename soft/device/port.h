#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>

// What the device says of itself. Every process on a fabric sees the same one.
namespace soft::port {

inline constexpr std::uint8_t number = 1;
inline constexpr std::uint16_t lid = 1;
inline constexpr std::uint32_t gid_slots = 8;
inline constexpr std::uint16_t default_pkey = 0xffff;
inline constexpr std::uint8_t max_read_depth = 16;

ibv_device &device();
__be64 guid();
ibv_device_attr device_attributes();
ibv_port_attr attributes(bool is_down);

// Nothing for an empty slot.
std::optional<ibv_gid_entry> gid(std::uint32_t index);

// Whether packets sent with this address arrive here.
bool is_addressed_by(ibv_ah_attr const &address);

inline std::uint32_t bytes_of(ibv_mtu mtu) { return 128U << mtu; }

}  // namespace soft::port
