#include <rdma/rdma_verbs.h>

#include "check/trace/call.h"
#include "cm/abi/results.h"

using namespace soft;
using namespace soft::cm;

// Destroying a queue can wait for its events or for a peer, so these calls do it without the lock.
namespace {

constexpr char const *foreign_domain = "pd is of another context: allocate it from id->verbs";

void require_device(rdma_cm_id *id) {
  require(manager::access()->find(id).verbs != nullptr,
          "the id has no device yet: bind it to a device's address, or resolve one");
}

// The CQ for one direction: the program's, or else one that the id gets, with a channel.
ibv_cq *provide_cq(rdma_cm_id *id, ibv_cq *given, std::uint32_t size, ibv_comp_channel *&channel,
                   ibv_cq *&cq) {
  require(given == nullptr || cq == nullptr || given == cq, "the id has another CQ already");
  if (given != nullptr) return given;
  if (cq == nullptr && size != 0) {
    channel = verb(ibv_create_comp_channel(id->verbs));
    cq = verb(ibv_create_cq(id->verbs, static_cast<int>(size), id, channel, 0));
  }
  return cq;
}

// Programs also keep CQs of their own in these fields. Ours are those that come with a channel.
void destroy_cq(ibv_comp_channel *&channel, ibv_cq *&cq) {
  if (channel == nullptr) return;
  if (cq != nullptr) ibv_destroy_cq(std::exchange(cq, nullptr));
  ibv_destroy_comp_channel(std::exchange(channel, nullptr));
}

void destroy_queues(rdma_cm_id *id, ibv_qp *qp) {
  if (qp != nullptr) ibv_destroy_qp(qp);
  destroy_cq(id->recv_cq_channel, id->recv_cq);
  destroy_cq(id->send_cq_channel, id->send_cq);
}

void create_qp(rdma_cm_id *id, ibv_qp_init_attr_ex &given) {
  require_device(id);
  auto wanted = given;
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || wanted.pd == nullptr) wanted.pd = id->pd;
  wanted.comp_mask |= IBV_QP_INIT_ATTR_PD;
  require(id->qp == nullptr, "the id has a QP already");
  require(wanted.pd->context == id->verbs, foreign_domain);
  if (wanted.srq == nullptr) wanted.srq = id->srq;
  ibv_qp *created = nullptr;
  try {
    wanted.send_cq = provide_cq(id, wanted.send_cq, wanted.cap.max_send_wr, id->send_cq_channel, id->send_cq);
    wanted.recv_cq = provide_cq(id, wanted.recv_cq, wanted.cap.max_recv_wr, id->recv_cq_channel, id->recv_cq);
    created = verb(ibv_create_qp_ex(id->verbs, &wanted));
    manager::access const state;
    state->find(id).prepare(created);
    id->pd = wanted.pd;
    id->qp = created;
  } catch (failure const &) {
    destroy_queues(id, created);
    throw;
  }
  given = wanted;
}

void create_srq(rdma_cm_id *id, ibv_srq_init_attr_ex &wanted) {
  require_device(id);
  if ((wanted.comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0 || wanted.pd == nullptr) wanted.pd = id->pd;
  wanted.comp_mask |= IBV_SRQ_INIT_ATTR_PD;
  require(id->srq == nullptr, "the id has an SRQ already");
  require(wanted.pd->context == id->verbs, foreign_domain);
  id->srq = verb(ibv_create_srq_ex(id->verbs, &wanted));
  id->pd = wanted.pd;
}

}  // namespace

extern "C" {

int rdma_create_qp_ex(rdma_cm_id *id, ibv_qp_init_attr_ex *qp_init_attr) {
  TRACE_VERB(rdma_create_qp_ex, id, qp_init_attr);
  return result_of([&] {
    require(qp_init_attr != nullptr, "qp_init_attr is null");
    create_qp(id, *qp_init_attr);
  });
}

int rdma_create_qp(rdma_cm_id *id, ibv_pd *pd, ibv_qp_init_attr *qp_init_attr) {
  TRACE_VERB(rdma_create_qp, id, pd, qp_init_attr);
  return result_of([&] {
    require(qp_init_attr != nullptr, "qp_init_attr is null");
    auto &[context, send_cq, recv_cq, srq, cap, type, signal_all] = *qp_init_attr;
    ibv_qp_init_attr_ex wanted{context, send_cq, recv_cq, srq, cap, type, signal_all, IBV_QP_INIT_ATTR_PD,
                               pd};
    create_qp(id, wanted);
    *qp_init_attr = {context, wanted.send_cq, wanted.recv_cq, wanted.srq, wanted.cap, type, signal_all};
  });
}

void rdma_destroy_qp(rdma_cm_id *id) {
  TRACE_VERB(rdma_destroy_qp, id);
  ibv_qp *taken = nullptr;
  if (with_id(id, [&](identifier &own) { taken = own.release_qp(); }) == 0) destroy_queues(id, taken);
}

int rdma_create_srq_ex(rdma_cm_id *id, ibv_srq_init_attr_ex *attr) {
  TRACE_VERB(rdma_create_srq_ex, id, attr);
  return result_of([&] {
    require(attr != nullptr, "attr is null");
    create_srq(id, *attr);
  });
}

int rdma_create_srq(rdma_cm_id *id, ibv_pd *pd, ibv_srq_init_attr *attr) {
  TRACE_VERB(rdma_create_srq, id, pd, attr);
  return result_of([&] {
    require(attr != nullptr, "attr is null");
    ibv_srq_init_attr_ex wanted{attr->srq_context, attr->attr, IBV_SRQ_INIT_ATTR_PD, IBV_SRQT_BASIC, pd};
    create_srq(id, wanted);
    attr->attr = wanted.attr;
  });
}

void rdma_destroy_srq(rdma_cm_id *id) {
  TRACE_VERB(rdma_destroy_srq, id);
  ibv_srq *taken = nullptr;
  with_id(id, [&](identifier &own) { taken = std::exchange(own.srq, nullptr); });
  if (taken != nullptr) ibv_destroy_srq(taken);
}

int rdma_init_qp_attr(rdma_cm_id *id, ibv_qp_attr *qp_attr, int *qp_attr_mask) {
  TRACE_VERB(rdma_init_qp_attr, id, qp_attr, qp_attr_mask);
  return with_id(id, [&](identifier &own) {
    require(qp_attr != nullptr && qp_attr_mask != nullptr, "qp_attr or qp_attr_mask is null");
    *qp_attr_mask = own.attributes_for(*qp_attr);
  });
}

}  // extern "C"
