#pragma once

#include <verbena/device.h>
#include <verbena/qp_options.h>

#include "verbs/qp_address.h"

// A QP's attributes on its way to RTS, from the options.
namespace verbena::detail {

inline constexpr std::uint32_t number_bits = 0xffffff;  // of a QP number or a PSN

// How to reach a peer.
struct route {
  qp_address peer;
  int gid_index = 0;
  std::uint32_t mtu = 0;
  std::uint8_t outgoing_reads = 0;
  std::uint8_t incoming_reads = 0;
  bool routing_header = true;
  // Where RDMA CM has chosen them.
  std::optional<ibv_ah_attr> vector;
  std::optional<std::uint32_t> first_psn;
  std::uint16_t pkey_index = 0;
  std::string peer_address;  // where the handshake came from or went to
};

qp_options checked_options(qp_options const &options, ibv_port_attr const &port);
ibv_ah_attr vector_to(route const &way, qp_options const &options, std::uint8_t port);

ibv_qp_attr for_rtr(route const &way, qp_options const &options, std::uint8_t port);
inline constexpr int rtr_mask = IBV_QP_AV | IBV_QP_PKEY_INDEX | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;

ibv_qp_attr for_rts(route const &way, qp_options const &options, std::uint32_t psn);
inline constexpr int rts_mask =
    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;

// A transition fails with a bare errno, so this works out which attribute the device disliked.
std::string diagnose(device const &port, ibv_qp_attr const &asked, int mask, ibv_qp_state from);

}  // namespace verbena::detail
