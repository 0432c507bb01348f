#include "verbs/sizes.h"

#include "base/errors.h"

namespace verbena::detail {
namespace {

constexpr std::uint32_t default_depth = 256;
constexpr std::uint32_t default_srq_depth = 1024;
constexpr std::uint32_t default_entries = 4;
constexpr std::uint32_t default_inline_size = 128;
static_assert(default_entries <= most_entries_in_a_request);

std::uint32_t fit(device const &port, char const *option, std::optional<std::uint32_t> asked,
                  std::uint32_t otherwise, std::uint32_t most) {
  if (asked && (*asked == 0 || *asked > most)) {
    throw failure(errno_code(EINVAL), "{} is {}, and on {} it can be 1 to {}", option, *asked, port.name(),
                  most);
  }
  return asked.value_or(std::min(otherwise, most));
}

std::uint32_t most_entries(int advertised) {
  return std::min(static_cast<std::uint32_t>(advertised), most_entries_in_a_request);
}

}  // namespace

ibv_qp_cap qp_sizes(device const &port, qp_options const &options, bool has_srq) {
  auto const deepest = static_cast<std::uint32_t>(port.attributes().max_qp_wr);
  auto const entries = fit(port, "qp_options::entries", options.entries, default_entries,
                           most_entries(port.attributes().max_sge));
  return {
      .max_send_wr = fit(port, "qp_options::send_depth", options.send_depth, default_depth, deepest),
      .max_recv_wr =
          has_srq ? 0 : fit(port, "qp_options::recv_depth", options.recv_depth, default_depth, deepest),
      .max_send_sge = entries,
      .max_recv_sge = has_srq ? 0 : entries,
      .max_inline_data = options.inline_size.value_or(default_inline_size),
  };
}

// All of an SRQ must fit into one CQ's shares, beside those of its QPs.
std::uint32_t deepest_srq(device const &port) {
  return static_cast<std::uint32_t>(std::min(port.attributes().max_srq_wr, port.attributes().max_cqe / 4));
}

ibv_srq_attr srq_sizes(device const &port, srq_options const &options) {
  if (port.attributes().max_srq == 0)
    throw failure(errno_code(EOPNOTSUPP), "{} has no shared receive queues", port.name());
  return {
      .max_wr = fit(port, "srq_options::depth", options.depth, default_srq_depth, deepest_srq(port)),
      .max_sge = fit(port, "srq_options::entries", options.entries, default_entries,
                     most_entries(port.attributes().max_srq_sge)),
  };
}

}  // namespace verbena::detail
