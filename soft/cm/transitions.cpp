#include "cm/identifier.h"
#include "cm/manager.h"

namespace soft::cm {

// Fills in what takes a QP to `attributes.qp_state`, and gives the mask.
int identifier::attributes_for(ibv_qp_attr &attributes) const {
  expect(device_ != nullptr && stage_ != stage::closed, "an id that is bound to a device");
  auto const state = attributes.qp_state;
  attributes = {.qp_state = state};
  constexpr int placing = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  if (is_datagram() || stage_ < stage::requesting) {
    attributes.port_num = port_num;
    attributes.pkey_index = device_->pkey_index();
    if (is_datagram()) attributes.qkey = RDMA_UDP_QKEY;
    return placing | (is_datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  }
  expect(stage_ <= stage::established && (stage_ != stage::requesting || state == IBV_QPS_INIT),
         "the peer's request or reply");
  switch (state) {
    case IBV_QPS_INIT:
      attributes.port_num = port_num;
      attributes.pkey_index = device_->pkey_index();
      attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
      if (agreed_.responder_resources != 0)
        attributes.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
      return placing | IBV_QP_ACCESS_FLAGS;
    case IBV_QPS_RTR:
      // The RNR timer stays 0, which means 655 ms.
      attributes.ah_attr = path_.address_vector();
      attributes.path_mtu = static_cast<ibv_mtu>(path_.record.mtu);
      attributes.dest_qp_num = agreed_.qp_number;
      attributes.rq_psn = first_psn_;
      attributes.max_dest_rd_atomic = agreed_.responder_resources;
      return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    case IBV_QPS_RTS:
      attributes.sq_psn = agreed_.first_psn;
      attributes.timeout = ack_timeout_.value_or(path_.record.packet_life_time + 1);
      attributes.retry_cnt = agreed_.retry_count;
      attributes.rnr_retry = agreed_.rnr_retry_count;
      attributes.max_rd_atomic = agreed_.initiator_depth;
      return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
             IBV_QP_MAX_QP_RD_ATOMIC;
    default: fail(EINVAL, "qp_state must be INIT, RTR or RTS");
  }
}

// A connected QP can then take receives, and a datagram QP can send as well.
void identifier::prepare(ibv_qp *created) const {
  ibv_qp_attr attributes{.qp_state = IBV_QPS_INIT};
  verb(ibv_modify_qp(created, &attributes, attributes_for(attributes)));
  if (!is_datagram()) return;
  attributes.qp_state = IBV_QPS_RTR;
  verb(ibv_modify_qp(created, &attributes, IBV_QP_STATE));
  attributes.qp_state = IBV_QPS_RTS;
  verb(ibv_modify_qp(created, &attributes, IBV_QP_STATE | IBV_QP_SQ_PSN));
}

// It passes through INIT again, since only now are the access rights known.
void identifier::start_qp(terms const &own) const {
  for (auto const state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attributes{.qp_state = state};
    int const mask = attributes_for(attributes);
    attributes.max_dest_rd_atomic = own.responder_resources;
    attributes.max_rd_atomic = own.initiator_depth;
    verb(ibv_modify_qp(qp, &attributes, mask));
  }
}

int identifier::fail_qp() const {
  ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
  return qp == nullptr ? 0 : ibv_modify_qp(qp, &attributes, IBV_QP_STATE);
}

}  // namespace soft::cm
