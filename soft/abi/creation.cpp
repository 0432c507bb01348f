#include "abi/creation.h"

#include <bit>

#include "abi/handles.h"

namespace soft::abi {
namespace {

// Each flag's bit is the number of its opcode, but for the atomic write.
void check_send_operations(ibv_qp_type type, std::uint64_t flags) {
  constexpr std::uint64_t atomics =
      IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_WRITE;
  auto const &has = device_limits();
  require(has.extended_qp != 0, EOPNOTSUPP, "the device has no ibv_wr_* interface");
  require((flags & IBV_QP_EX_WITH_BIND_MW) == 0 || has.windows != 0, EOPNOTSUPP,
          "send_ops_flags asks for windows, which the device lacks");
  require((flags & atomics) == 0 || has.atomics != 0, EOPNOTSUPP,
          "send_ops_flags asks for atomics, which the device lacks");
  for (; flags != 0; flags &= flags - 1) {
    auto const bit = static_cast<unsigned>(std::countr_zero(flags));
    bool const is_atomic_write = std::uint64_t{1} << bit == IBV_QP_EX_WITH_ATOMIC_WRITE;
    require(is_atomic_write ? carries(type, IBV_WR_ATOMIC_WRITE)
                            : bit <= IBV_WR_SEND_WITH_INV && carries(type, bit),
            EOPNOTSUPP, "send_ops_flags has {:#x}, which such a QP does not carry", std::uint64_t{1} << bit);
  }
}

}  // namespace

cq_handle &create_completion_queue(ibv_context *context, ibv_cq_init_attr_ex const &asked) {
  constexpr std::uint64_t times =
      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
  auto &owner = find<soft::context>(context);
  auto *events = find_optional<completion_channel>(asked.channel);
  require(std::cmp_less(asked.comp_vector, context->num_comp_vectors),
          "comp_vector is {}, and the context has {}", asked.comp_vector, context->num_comp_vectors);
  require(events == nullptr || events->belongs_to(owner), "channel is of another context");
  auto const flags = (asked.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? asked.flags : 0;
  require((asked.wc_flags & ~(times | IBV_WC_STANDARD_FLAGS)) == 0, EOPNOTSUPP,
          "wc_flags has {:#x}, which the device lacks", asked.wc_flags & ~(times | IBV_WC_STANDARD_FLAGS));
  require(asked.comp_mask <= IBV_CQ_INIT_ATTR_MASK_FLAGS, EOPNOTSUPP,
          "comp_mask is {:#x}, and the device has no parent domains", asked.comp_mask);
  require(flags <= IBV_CREATE_CQ_ATTR_SINGLE_THREADED, EOPNOTSUPP,
          "flags is {:#x}, and the device cannot ignore overruns", flags);
  return *static_cast<cq_handle *>(create<ibv_cq, cq_handle>(
      owner, static_cast<int>(asked.cqe), asked.cq_context, events, (asked.wc_flags & times) != 0));
}

queue_pair &create_queue_pair(ibv_context *context, ibv_qp_init_attr_ex &asked, queue_pair::options extras) {
  constexpr std::uint32_t known =
      IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  auto const has = [&](std::uint32_t field) { return (asked.comp_mask & field) != 0; };
  auto const flags = has(IBV_QP_INIT_ATTR_CREATE_FLAGS) ? asked.create_flags : 0;
  extras.blocks_own_multicast = flags == IBV_QP_CREATE_BLOCK_SELF_MCAST_LB && asked.qp_type == IBV_QPT_UD;
  require(!has(~known), EOPNOTSUPP, "comp_mask has {:#x}, which the device lacks", asked.comp_mask & ~known);
  require(flags == 0 || extras.blocks_own_multicast, EOPNOTSUPP,
          "create_flags is {:#x}, which the device lacks", flags);
  require(asked.qp_type >= IBV_QPT_RC && asked.qp_type <= IBV_QPT_UD, EOPNOTSUPP,
          "qp_type is {}, and the device has RC, UC and UD", +asked.qp_type);
  require(asked.qp_type != IBV_QPT_UC || device_limits().uc != 0, qp_refusal(EOPNOTSUPP),
          "the device has no UC QPs");
  require(has(IBV_QP_INIT_ATTR_PD), "comp_mask lacks IBV_QP_INIT_ATTR_PD");
  if (has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) check_send_operations(asked.qp_type, asked.send_ops_flags);

  queue_pair::parts const parts{find<protection_domain>(asked.pd), find<cq_handle>(asked.send_cq),
                                find<cq_handle>(asked.recv_cq), find_optional<srq_handle>(asked.srq)};
  auto const &owner = find<soft::context>(context);
  require(parts.domain.belongs_to(owner) && parts.send_completions.belongs_to(owner) &&
              parts.receive_completions.belongs_to(owner) &&
              (parts.shared_receives == nullptr || parts.shared_receives->belongs_to(owner)),
          "pd, send_cq, recv_cq and srq are not all of one context");
  return *static_cast<queue_pair *>(create<ibv_qp, queue_pair>(parts, asked, extras));
}

}  // namespace soft::abi
