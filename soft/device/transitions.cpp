#include "device/transitions.h"

#include <array>

#include "device/attributes.h"
#include "os/failure.h"
#include "settings/fault_injector.h"

namespace soft {
namespace {

struct row {
  ibv_qp_state from;
  ibv_qp_state to;
  transition attributes;
};

constexpr int placing = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int to_receive = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int to_send =
    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
constexpr int adjustable =
    IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MIG_STATE;
// An unreliable-connected QP takes the same attributes as a reliable one, but for these.
constexpr int reliability = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | IBV_QP_MAX_QP_RD_ATOMIC |
                            IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
constexpr int adjustable_when_drained = placing | reliability | IBV_QP_AV | IBV_QP_PATH_MIG_STATE;

constexpr int placing_datagrams = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;

constexpr std::array connected_rows{
    row{IBV_QPS_RESET, IBV_QPS_INIT, {placing, 0}},
    row{IBV_QPS_INIT, IBV_QPS_INIT, {0, placing}},
    row{IBV_QPS_INIT, IBV_QPS_RTR, {to_receive, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX}},
    row{IBV_QPS_RTR, IBV_QPS_RTS, {to_send, adjustable}},
    row{IBV_QPS_RTS, IBV_QPS_RTS, {0, adjustable}},
    row{IBV_QPS_RTS, IBV_QPS_SQD, {0, IBV_QP_EN_SQD_ASYNC_NOTIFY}},
    row{IBV_QPS_SQD, IBV_QPS_SQD, {0, adjustable_when_drained}},
    row{IBV_QPS_SQD, IBV_QPS_RTS, {0, adjustable}},
};

constexpr std::array datagram_rows{
    row{IBV_QPS_RESET, IBV_QPS_INIT, {placing_datagrams, 0}},
    row{IBV_QPS_INIT, IBV_QPS_INIT, {0, placing_datagrams}},
    row{IBV_QPS_INIT, IBV_QPS_RTR, {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY}},
    row{IBV_QPS_RTR, IBV_QPS_RTS, {IBV_QP_SQ_PSN, IBV_QP_CUR_STATE | IBV_QP_QKEY}},
    row{IBV_QPS_RTS, IBV_QPS_RTS, {0, IBV_QP_CUR_STATE | IBV_QP_QKEY}},
    row{IBV_QPS_RTS, IBV_QPS_SQD, {0, IBV_QP_EN_SQD_ASYNC_NOTIFY}},
    row{IBV_QPS_SQD, IBV_QPS_SQD, {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY}},
    row{IBV_QPS_SQD, IBV_QPS_RTS, {0, IBV_QP_CUR_STATE | IBV_QP_QKEY}},
};

}  // namespace

std::optional<transition> find_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return transition{0, 0};
  int const kept = type == IBV_QPT_UC ? ~reliability : ~0;
  for (auto const &each : type == IBV_QPT_UD ? datagram_rows : connected_rows) {
    if (each.from == from && each.to == to)
      return transition{each.attributes.required & kept, each.attributes.optional & kept};
  }
  return std::nullopt;
}

void check_transition(port const &on, ibv_qp_type type, ibv_qp_state from, ibv_qp_attr const &asked,
                      int mask) {
  auto const move = find_transition(type, from, (mask & IBV_QP_STATE) != 0 ? asked.qp_state : from);
  require(move.has_value(), "no QP can go from its state to qp_state");
  require((mask & move->required) == move->required, "attr_mask lacks {:#x}", move->required & ~mask);
  auto const forbidden = mask & ~(move->required | move->optional | IBV_QP_STATE);
  require(forbidden == 0, "attr_mask has {:#x}, which that move does not take", forbidden);
  auto const check = [&](int attribute, char const *name, std::uint32_t value, std::uint64_t least,
                         std::uint64_t most) {
    require((mask & attribute) == 0 || (value >= least && value <= most),
            "{} is {}, and must be from {} to {}", name, value, least, most);
  };
  check(IBV_QP_CUR_STATE, "cur_qp_state", asked.cur_qp_state, from, from);
  check(IBV_QP_PORT, "port_num", asked.port_num, port::number, port::number);
  check(IBV_QP_PKEY_INDEX, "pkey_index", asked.pkey_index, 0, port::pkey_slots() - 1U);
  check(IBV_QP_PATH_MTU, "path_mtu", asked.path_mtu, IBV_MTU_256, port_attributes(on, false).max_mtu);
  check(IBV_QP_DEST_QPN, "dest_qp_num", asked.dest_qp_num, 0, (1U << 24) - 1);
  check(IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", asked.max_dest_rd_atomic, 0,
        device_limits().read_depth);
  check(IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", asked.max_rd_atomic, 0, device_limits().read_depth);
  check(IBV_QP_TIMEOUT, "timeout", asked.timeout, 0, 31);
  require(from != IBV_QPS_SQD || (mask & IBV_QP_AV) == 0, EOPNOTSUPP,
          "the device cannot give a QP in SQD a new address");
}

}  // namespace soft
