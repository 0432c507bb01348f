#pragma once

#include "shm/receives.h"

// What the device knows of each kind of request.
namespace soft {

// Configures an indirect key. Like an atomic write, it can come only from a work_builder.
inline constexpr ibv_wr_opcode configure_key = IBV_WR_DRIVER1;

inline constexpr std::uint32_t multicast_number = 0xffffff;

struct opcode_facts {
  static constexpr std::uint8_t reliable = 1 << IBV_QPT_RC;
  static constexpr std::uint8_t connected = reliable | 1 << IBV_QPT_UC;
  static constexpr std::uint8_t any = connected | 1 << IBV_QPT_UD;

  ibv_wc_opcode completes_as;
  std::uint8_t carriers;  // a bit for each ibv_qp_type
  std::uint32_t right;    // that its remote key must have
  bool takes_receive;
  bool fills_local_memory;
};

// Indexed by ibv_wr_opcode.
inline constexpr std::array<opcode_facts, IBV_WR_ATOMIC_WRITE + 1> opcodes{{
    {IBV_WC_RDMA_WRITE, opcode_facts::connected, IBV_ACCESS_REMOTE_WRITE},
    {IBV_WC_RDMA_WRITE, opcode_facts::connected, IBV_ACCESS_REMOTE_WRITE, true},
    {IBV_WC_SEND, opcode_facts::any, 0, true},
    {IBV_WC_SEND, opcode_facts::any, 0, true},
    {IBV_WC_RDMA_READ, opcode_facts::reliable, IBV_ACCESS_REMOTE_READ, false, true},
    {IBV_WC_COMP_SWAP, opcode_facts::reliable, IBV_ACCESS_REMOTE_ATOMIC, false, true},
    {IBV_WC_FETCH_ADD, opcode_facts::reliable, IBV_ACCESS_REMOTE_ATOMIC, false, true},
    {IBV_WC_LOCAL_INV, opcode_facts::connected},
    {IBV_WC_BIND_MW, opcode_facts::connected},
    {IBV_WC_SEND, opcode_facts::connected, 0, true},
    {},
    {IBV_WC_DRIVER1, opcode_facts::reliable},
    {},
    {},
    {},
    {IBV_WC_ATOMIC_WRITE, opcode_facts::reliable, IBV_ACCESS_REMOTE_WRITE},
}};

// Of the receive that it takes.
constexpr shm::completion completion_of(ibv_wr_opcode opcode) {
  if (opcode == IBV_WR_SEND) return {};
  if (opcode == IBV_WR_SEND_WITH_INV) return {.flags = IBV_WC_WITH_INV};
  return {.opcode = opcode == IBV_WR_SEND_WITH_IMM ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
          .flags = IBV_WC_WITH_IMM};
}

inline bool carries(ibv_qp_type type, unsigned opcode) {
  return opcode < opcodes.size() && (opcodes[opcode].carriers >> type & 1) != 0;
}

inline bool is_atomic(ibv_send_wr const &request) {
  return request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

// Whether it changes one of our keys, and sends nothing.
inline bool is_local(ibv_send_wr const &request) {
  return request.opcode == IBV_WR_LOCAL_INV || request.opcode == IBV_WR_BIND_MW ||
         request.opcode == configure_key;
}

inline bool is_inline(ibv_send_wr const &request) {
  return (request.send_flags & IBV_SEND_INLINE) != 0 && !opcodes[request.opcode].fills_local_memory;
}

inline std::span<ibv_sge const> list_of(ibv_send_wr const &request) {
  return {request.sg_list, static_cast<std::size_t>(request.num_sge)};
}

}  // namespace soft
