#pragma once

#include "verbs/fixture.h"

namespace verbs {

constexpr std::uint32_t qkey = 0x11223344;
constexpr std::uint32_t header_size = sizeof(ibv_grh);
constexpr ibv_gid group_gid{.raw = {0xff, 0x0e, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4}};
constexpr std::uint16_t group_lid = 0xc001;

// An unreliable datagram QP, ready to send. Its handle leads to every QP of its own port.
struct mailbox : endpoint {
  explicit mailbox(device const &owner, qp_options options = {})
      : endpoint(owner, (options.type = IBV_QPT_UD, options)),
        handle(own(ibv_create_ah(owner.pd.get(), &attr.ah_attr))) {
    attr.qkey = qkey;
    must(try_move(IBV_QPS_INIT, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY), "to INIT");
    must(try_move(IBV_QPS_RTR, IBV_QP_STATE), "to RTR");
    must(try_move(IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_SQ_PSN), "to RTS");
  }

  request letter(std::uint32_t to, std::uint32_t length = 8) const {
    return {.local = {memory.local(0, length)}, .destination = {handle.get(), to, qkey}};
  }
  void expect_letter(std::uint32_t length = 8, std::uint64_t id = 0) const {
    receive({memory.local(0, header_size + length)}, id);
  }

  owned<ibv_ah> handle;
};

}  // namespace verbs
