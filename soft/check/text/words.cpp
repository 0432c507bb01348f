#include "check/text/words.h"

#include <endian.h>
#include <fmt/format.h>

#include <bit>
#include <cstring>

namespace soft::text {
namespace {

// `names` are separated by spaces, and count from 0. A value without a name shows as a number.
std::string nth_name(std::string_view prefix, std::string_view names, unsigned value) {
  for (unsigned skipped = 0; skipped < value && !names.empty(); ++skipped)
    names.remove_prefix(std::min(names.find(' '), names.size() - 1) + 1);
  auto const name = names.substr(0, names.find(' '));
  return name.empty() || name == "-" ? std::to_string(value) : fmt::format("{}{}", prefix, name);
}

std::string bit_names(std::string_view prefix, std::string_view names, unsigned bits) {
  std::string joined;
  for (; bits != 0; bits &= bits - 1) {
    auto const bit = static_cast<unsigned>(std::countr_zero(bits));
    auto const name = nth_name(prefix, names, bit);
    joined += joined.empty() ? "" : "|";
    joined += name == std::to_string(bit) ? fmt::format("{:#x}", 1U << bit) : name;
  }
  return joined.empty() ? "0" : joined;
}

std::string name_of(ibv_wc_opcode opcode) {
  if (opcode == IBV_WC_RECV) return "RECV";
  if (opcode == IBV_WC_RECV_RDMA_WITH_IMM) return "RECV_RDMA_WITH_IMM";
  if (opcode == IBV_WC_DRIVER1) return "UMR";
  return nth_name("", "SEND RDMA_WRITE RDMA_READ COMP_SWAP FETCH_ADD BIND_MW LOCAL_INV TSO - ATOMIC_WRITE",
                  opcode);
}

std::string send_flag_names(unsigned flags) {
  return bit_names("", "FENCE SIGNALED SOLICITED INLINE IP_CSUM", flags);
}

std::string describe_list(std::span<ibv_sge const> list) {
  std::string entries;
  for (auto const &[address, length, key] : list)
    entries +=
        fmt::format("{}addr={:#x} length={} lkey={:#x}", entries.empty() ? "" : ", ", address, length, key);
  return fmt::format("[{}]", entries);
}

std::string far_side(ibv_send_wr const &request) {
  auto const &[address, compare_add, swap, key] = request.wr.atomic;
  auto const range = [&] {
    return fmt::format(" remote_addr={:#x} rkey={:#x}", request.wr.rdma.remote_addr, request.wr.rdma.rkey);
  };
  auto const immediate = [&] { return fmt::format(" imm_data={:#x}", be32toh(request.imm_data)); };
  switch (request.opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_READ: return range();
    case IBV_WR_RDMA_WRITE_WITH_IMM: return range() + immediate();
    case IBV_WR_SEND_WITH_IMM: return immediate();
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
    case IBV_WR_ATOMIC_WRITE:
      return fmt::format(" remote_addr={:#x} rkey={:#x} compare_add={} swap={}", address, key, compare_add,
                         swap);
    case IBV_WR_LOCAL_INV:
    case IBV_WR_SEND_WITH_INV: return fmt::format(" invalidate_rkey={:#x}", request.invalidate_rkey);
    case IBV_WR_BIND_MW: {
      auto const &bound = request.bind_mw.bind_info;
      return fmt::format(" rkey={:#x} addr={:#x} length={} access={}", request.bind_mw.rkey, bound.addr,
                         bound.length, access_names(bound.mw_access_flags));
    }
    default: return "";
  }
}

}  // namespace

std::string name_of(ibv_qp_state state) { return nth_name("", "RESET INIT RTR RTS SQD SQE ERR", state); }
std::string name_of(ibv_qp_type type) { return nth_name("", "- - RC UC UD", type); }

std::string name_of(ibv_wr_opcode opcode) {
  return nth_name("",
                  "RDMA_WRITE RDMA_WRITE_WITH_IMM SEND SEND_WITH_IMM RDMA_READ ATOMIC_CMP_AND_SWP "
                  "ATOMIC_FETCH_AND_ADD LOCAL_INV BIND_MW SEND_WITH_INV TSO UMR - - - ATOMIC_WRITE",
                  opcode);
}

std::string name_of(ibv_wc_status status) {
  return nth_name("IBV_WC_",
                  "SUCCESS LOC_LEN_ERR LOC_QP_OP_ERR LOC_EEC_OP_ERR LOC_PROT_ERR WR_FLUSH_ERR MW_BIND_ERR "
                  "BAD_RESP_ERR LOC_ACCESS_ERR REM_INV_REQ_ERR REM_ACCESS_ERR REM_OP_ERR RETRY_EXC_ERR "
                  "RNR_RETRY_EXC_ERR",
                  status);
}

std::string error_name(int number) {
  if (number == EOPNOTSUPP) return "EOPNOTSUPP";  // which is also ENOTSUP
  char const *name = strerrorname_np(number);
  return name != nullptr ? name : std::to_string(number);
}

std::string attribute_names(int mask) {
  return bit_names(
      "IBV_QP_",
      "STATE CUR_STATE EN_SQD_ASYNC_NOTIFY ACCESS_FLAGS PKEY_INDEX PORT QKEY AV PATH_MTU TIMEOUT "
      "RETRY_CNT RNR_RETRY RQ_PSN MAX_QP_RD_ATOMIC ALT_PATH MIN_RNR_TIMER SQ_PSN MAX_DEST_RD_ATOMIC "
      "PATH_MIG_STATE CAP DEST_QPN",
      static_cast<unsigned>(mask));
}

std::string access_names(unsigned rights) {
  return bit_names("IBV_ACCESS_",
                   "LOCAL_WRITE REMOTE_WRITE REMOTE_READ REMOTE_ATOMIC MW_BIND ZERO_BASED ON_DEMAND HUGETLB",
                   rights);
}

std::string describe(ibv_ah_attr const &path) {
  return fmt::format("{{dlid={} is_global={} sgid_index={} port_num={} sl={} traffic_class={}}}", path.dlid,
                     path.is_global, path.grh.sgid_index, path.port_num, path.sl, path.grh.traffic_class);
}

std::string attribute_values(ibv_qp_attr const &attributes, int mask) {
  std::string values;
  auto const add = [&](int attribute, std::string_view name, auto const &value) {
    if ((mask & attribute) != 0) values += fmt::format("{}{}={}", values.empty() ? "" : " ", name, value);
  };
  int const mtu = (mask & IBV_QP_PATH_MTU) != 0 ? attributes.path_mtu : 0;
  if ((mask & IBV_QP_STATE) != 0) add(IBV_QP_STATE, "qp_state", name_of(attributes.qp_state));
  if ((mask & IBV_QP_CUR_STATE) != 0) add(IBV_QP_CUR_STATE, "cur_qp_state", name_of(attributes.cur_qp_state));
  add(IBV_QP_ACCESS_FLAGS, "qp_access_flags", access_names(attributes.qp_access_flags));
  add(IBV_QP_PKEY_INDEX, "pkey_index", attributes.pkey_index);
  add(IBV_QP_PORT, "port_num", attributes.port_num);
  add(IBV_QP_QKEY, "qkey", attributes.qkey);
  add(IBV_QP_AV, "ah_attr", describe(attributes.ah_attr));
  add(IBV_QP_PATH_MTU, "path_mtu",
      nth_name("IBV_MTU_", "- 256 512 1024 2048 4096", static_cast<unsigned>(mtu)));
  add(IBV_QP_DEST_QPN, "dest_qp_num", attributes.dest_qp_num);
  add(IBV_QP_RQ_PSN, "rq_psn", attributes.rq_psn);
  add(IBV_QP_SQ_PSN, "sq_psn", attributes.sq_psn);
  add(IBV_QP_TIMEOUT, "timeout", attributes.timeout);
  add(IBV_QP_RETRY_CNT, "retry_cnt", attributes.retry_cnt);
  add(IBV_QP_RNR_RETRY, "rnr_retry", attributes.rnr_retry);
  add(IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attributes.min_rnr_timer);
  add(IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attributes.max_rd_atomic);
  add(IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attributes.max_dest_rd_atomic);
  return values;
}

std::string describe_send(ibv_send_wr const &request, std::span<ibv_sge const> list, ibv_qp_type type) {
  auto line = fmt::format("{} wr_id={} flags={} sg_list={}{}", name_of(request.opcode), request.wr_id,
                          send_flag_names(request.send_flags), describe_list(list), far_side(request));
  if (type == IBV_QPT_UD)
    line += fmt::format(" remote_qpn={} remote_qkey={}", request.wr.ud.remote_qpn, request.wr.ud.remote_qkey);
  return line;
}

std::string describe_receive(std::uint64_t wr_id, std::span<ibv_sge const> list) {
  return fmt::format("RECV wr_id={} sg_list={}", wr_id, describe_list(list));
}

// A failed completion has no other valid field.
std::string describe(ibv_wc const &completion) {
  auto line =
      fmt::format("qp_num={} wr_id={} {}", completion.qp_num, completion.wr_id, name_of(completion.status));
  if (completion.status != IBV_WC_SUCCESS) return line;
  line += fmt::format(" {} byte_len={}", name_of(completion.opcode), completion.byte_len);
  if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0)
    line += fmt::format(" imm_data={:#x}", be32toh(completion.imm_data));
  if ((completion.wc_flags & IBV_WC_WITH_INV) != 0)
    line += fmt::format(" invalidated_rkey={:#x}", completion.invalidated_rkey);
  return line;
}

}  // namespace soft::text
