#pragma once

#include <verbena/device.h>
#include <verbena/qp_options.h>
#include <verbena/srq.h>

// The sizes of every queue, from the options and the device. An unset option gets a default that fits, and
// a set one that does not fit is an error that names the limit.
namespace verbena::detail {

// A chain can be accepted in part, and then needs one more slot for a signalled marker.
inline constexpr std::uint32_t marker_slots = 1;

// What the library uses, without the marker's slot. The inline size is a wish, which no device advertises.
ibv_qp_cap qp_sizes(device const &port, qp_options const &options, bool has_srq);

std::uint32_t deepest_srq(device const &port);
ibv_srq_attr srq_sizes(device const &port, srq_options const &options);

}  // namespace verbena::detail
