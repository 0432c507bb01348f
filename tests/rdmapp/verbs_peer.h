#pragma once

#include "verbs/resources.h"

namespace verbs {

// A peer that still runs rdmapp, as seen on the wire. It shares no code with the library.
class rdmapp_peer {
 public:
  static constexpr std::size_t qp_size = 30;
  static constexpr std::size_t region_size = 20;

  rdmapp_peer() {
    ibv_qp_init_attr init{
        .send_cq = sends_.get(), .recv_cq = receives_.get(), .cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    qp_ = own(ibv_create_qp(device_.pd.get(), &init));
    move_to({.qp_state = IBV_QPS_INIT, .qp_access_flags = remote_access, .port_num = port},
            IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
  }

  bytes describe_qp(bytes const &user_data) const {
    bytes out;
    put(out, device_.link.lid, 2);
    put(out, qp_->qp_num, 4);
    put(out, psn, 4);
    put(out, user_data.size(), 4);
    ibv_gid gid{};
    must(ibv_query_gid(device_.context.get(), port, 0, &gid), "ibv_query_gid");
    out.insert(out.end(), std::begin(gid.raw), std::end(gid.raw));
    out.insert(out.end(), user_data.begin(), user_data.end());
    return out;
  }

  // Gives the length of the user data that follows.
  std::size_t connect(std::span<std::uint8_t const, qp_size> peer) {
    ibv_qp_attr ready{.qp_state = IBV_QPS_RTR,
                      .path_mtu = IBV_MTU_4096,
                      .rq_psn = get<std::uint32_t>(peer.subspan(6)),
                      .dest_qp_num = get<std::uint32_t>(peer.subspan(2)),
                      .ah_attr = {.grh = {.sgid_index = 0, .hop_limit = 16},
                                  .dlid = get<std::uint16_t>(peer),
                                  .is_global = 1,
                                  .port_num = port},
                      .max_dest_rd_atomic = 16,
                      .min_rnr_timer = 12};
    std::ranges::copy(peer.subspan(14), ready.ah_attr.grh.dgid.raw);
    move_to(ready, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                       IBV_QP_MIN_RNR_TIMER);
    move_to({.qp_state = IBV_QPS_RTS,
             .sq_psn = psn,
             .max_rd_atomic = 16,
             .timeout = 14,
             .retry_cnt = 7,
             .rnr_retry = 7},
            IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
    return get<std::uint32_t>(peer.subspan(10));
  }

  ibv_pd *pd() const { return device_.pd.get(); }

  static bytes describe(region const &offered) {
    bytes out;
    put(out, offered.remote().addr, 8);
    put(out, offered.memory.size(), 8);
    put(out, offered.mr->rkey, 4);
    return out;
  }

  static ibv_sge parse_region(std::span<std::uint8_t const> described) {
    return {get<std::uint64_t>(described),
            static_cast<std::uint32_t>(get<std::uint64_t>(described.subspan(8))),
            get<std::uint32_t>(described.subspan(16))};
  }

  void run(ibv_send_wr request, ibv_sge local) {
    request.sg_list = &local;
    request.num_sge = 1;
    request.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr *bad = nullptr;
    must(ibv_post_send(qp_.get(), &request, &bad), "ibv_post_send");
    success_from(*sends_);
  }

  ibv_wc receive(ibv_sge local) {
    ibv_recv_wr request{.sg_list = &local, .num_sge = 1};
    ibv_recv_wr *bad = nullptr;
    must(ibv_post_recv(qp_.get(), &request, &bad), "ibv_post_recv");
    return success_from(*receives_);
  }

 private:
  static constexpr std::uint32_t psn = 0x010203;

  static void put(bytes &out, std::uint64_t value, int size) {
    while (size-- != 0) out.push_back(static_cast<std::uint8_t>(value >> (8 * size)));
  }

  template <class Field>
  static Field get(std::span<std::uint8_t const> in) {
    std::uint64_t value = 0;
    for (auto const byte : in.first(sizeof(Field))) value = value * 256 + byte;
    return static_cast<Field>(value);
  }

  static ibv_wc success_from(ibv_cq &polled) {
    ibv_wc completion{};
    if (!eventually([&] { return ibv_poll_cq(&polled, 1, &completion) == 1; }))
      throw std::runtime_error("no completion came");
    if (completion.status != IBV_WC_SUCCESS) throw std::runtime_error(ibv_wc_status_str(completion.status));
    return completion;
  }

  void move_to(ibv_qp_attr attributes, int mask) {
    must(ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE | mask), "ibv_modify_qp");
  }

  device device_;
  owned<ibv_cq> sends_ = device_.make_cq(8);
  owned<ibv_cq> receives_ = device_.make_cq(8);
  owned<ibv_qp> qp_;
};

}  // namespace verbs
