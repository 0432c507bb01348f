#include "verbs/transitions.h"

#include "base/errors.h"
#include "verbs/gid.h"
#include "verbs/mtu.h"

namespace verbena::detail {
namespace {

constexpr std::uint8_t endless_rnr_retries = 7;

// The smallest code whose time, 4.096 µs times two to its power, is long enough. 0 means for ever.
std::uint8_t timeout_code(std::chrono::microseconds timeout) {
  if (timeout <= timeout.zero()) return 0;
  std::uint8_t code = 1;
  while (code < 31 && std::chrono::floor<std::chrono::microseconds>(
                          std::chrono::nanoseconds(std::int64_t{4096} << code)) < timeout)
    ++code;
  return code;
}

// Codes 1 to 31 mean 10, 20, 30, 40, 60, 80, 120 µs and so on, and 0 is the longest.
std::uint8_t rnr_code(std::chrono::microseconds delay) {
  for (std::uint8_t code = 1; code < 32; ++code) {
    if (std::chrono::microseconds((code % 2 == 1 && code > 1 ? 15 : 10) << code / 2) >= delay) return code;
  }
  return 0;
}

}  // namespace

qp_options checked_options(qp_options const &options, ibv_port_attr const &port) {
  if (options.service_level > 15)
    throw failure(errno_code(EINVAL), "qp_options::service_level is {}, and can be 0 to 15",
                  *options.service_level);
  if (options.pkey_index >= port.pkey_tbl_len) {
    throw failure(errno_code(EINVAL),
                  "qp_options::pkey_index is {}, and the port's P_Key table has {} entries",
                  *options.pkey_index, port.pkey_tbl_len);
  }
  if (options.retries > 7)
    throw failure(errno_code(EINVAL), "qp_options::retries is {}, and can be 0 to 7", options.retries);
  if (options.rnr_retries >= endless_rnr_retries) {
    throw failure(errno_code(EINVAL),
                  "qp_options::rnr_retries is {}, and can be 0 to 6, or unset for no limit",
                  *options.rnr_retries);
  }
  if (options.gid_index && (*options.gid_index < 0 || *options.gid_index > UINT8_MAX)) {
    throw failure(errno_code(EINVAL), "qp_options::gid_index is {}, and can be 0 to 255", *options.gid_index);
  }
  if (options.mtu && !is_mtu(*options.mtu)) {
    throw failure(errno_code(EINVAL), "qp_options::mtu is {}, and can be 256, 512, 1024, 2048 or 4096",
                  *options.mtu);
  }
  return options;
}

ibv_ah_attr vector_to(route const &way, qp_options const &options, std::uint8_t port) {
  constexpr std::uint8_t hops = 64;
  ibv_ah_attr const direct{.grh = {.dgid = way.peer.gid,
                                   .sgid_index = static_cast<std::uint8_t>(way.gid_index),
                                   .hop_limit = hops},
                           .dlid = way.peer.lid,
                           .is_global = static_cast<std::uint8_t>(way.routing_header),
                           .port_num = port};
  auto chosen = way.vector.value_or(direct);
  chosen.grh.traffic_class = options.traffic_class.value_or(chosen.grh.traffic_class);
  chosen.sl = options.service_level.value_or(chosen.sl);
  return chosen;
}

ibv_qp_attr for_rtr(route const &way, qp_options const &options, std::uint8_t port) {
  return {.qp_state = IBV_QPS_RTR,
          .path_mtu = mtu_of(way.mtu),
          .rq_psn = way.peer.psn & number_bits,
          .dest_qp_num = way.peer.number,
          .ah_attr = vector_to(way, options, port),
          .pkey_index = options.pkey_index.value_or(way.pkey_index),
          .max_dest_rd_atomic = way.incoming_reads,
          .min_rnr_timer = rnr_code(options.rnr_delay)};
}

ibv_qp_attr for_rts(route const &way, qp_options const &options, std::uint32_t psn) {
  return {.qp_state = IBV_QPS_RTS,
          .sq_psn = way.first_psn.value_or(psn),
          .max_rd_atomic = way.outgoing_reads,
          .timeout = timeout_code(options.ack_timeout),
          .retry_cnt = options.retries,
          .rnr_retry = options.rnr_retries.value_or(endless_rnr_retries)};
}

std::string diagnose(device const &port, ibv_qp_attr const &asked, int mask, ibv_qp_state from) {
  if (from + 1 != asked.qp_state) return "the transitions are rtr and then rts, once each";
  if ((mask & IBV_QP_AV) == 0) return "the device does not accept the read depth or the timers";
  auto const table = port.gids();
  auto const &header = asked.ah_attr.grh;
  auto const own = std::ranges::find(table, header.sgid_index, &ibv_gid_entry::gid_index);
  if (own == table.end()) return fmt::format("GID index {} is empty on this port", header.sgid_index);
  if (asked.dest_qp_num > number_bits)
    return fmt::format("the peer's QP number {:#x} has more than 24 bits", asked.dest_qp_num);
  if (asked.path_mtu > port.port_attributes().active_mtu) return "the MTU is above the port's";
  return fmt::format(
      "the peer's GID {} cannot be reached from {} (index {}): choose another with qp_options::gid_index",
      gid_text(header.dgid), gid_text(own->gid), header.sgid_index);
}

}  // namespace verbena::detail
