#pragma once

#include <verbena/device.h>
#include <verbena/qp_options.h>
#include <verbena/srq.h>

// The sizes of every queue, from the options and the device. An unset option gets a default that fits, and
// a set one that does not fit is an error that names the limit.
namespace verbena::detail {

inline constexpr std::uint32_t most_entries_in_a_request = 64;

// The inline size is a wish, which no device advertises.
ibv_qp_cap qp_sizes(device const &port, qp_options const &options, bool has_srq);

std::uint32_t deepest_srq(device const &port);
ibv_srq_attr srq_sizes(device const &port, srq_options const &options);

}  // namespace verbena::detail
