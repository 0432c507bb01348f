#pragma once

#include "fabric/port.h"

// What a device says of itself.
namespace soft {

// Each reserves a part of the segment, in order to grow in place.
inline constexpr std::uint32_t max_srqs = 2048;

ibv_device &device_at(device_index device);
// Fails with ENODEV unless it is one of ours.
device_index index_of(ibv_device const *device);

// The system image's GUID is made from the fabric's digest, so that programs can tell two fabrics apart.
ibv_device_attr_ex device_attributes(port const &of, std::uint64_t fabric_digest);
ibv_port_attr port_attributes(port const &of, bool is_down);

}  // namespace soft
