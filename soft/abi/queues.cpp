#include "abi/creation.h"
#include "abi/handles.h"
#include "abi/layers.h"
#include "abi/operations.h"
#include "device/queue_pair.h"
#include "engine/polling.h"

using namespace soft;
using namespace soft::abi;

namespace {

int post_receives_with_entry_zero(ibv_qp *qp, ibv_recv_wr *request, ibv_recv_wr **bad) {
  for (; request != nullptr; request = request->next) {
    ibv_recv_wr alone{request->wr_id, nullptr, request->sg_list, request->num_sge};
    if (alone.num_sge == 0 && alone.sg_list != nullptr) alone.num_sge = 1;
    if (int const error = static_cast<queue_pair &>(*qp).queues.post_receive(&alone, bad); error != 0) {
      *bad = request;
      return error;
    }
  }
  return 0;
}

}  // namespace

// The data path believes its handles, since a look-up would cost more than the verb. A destroyed one never
// gets here: see mark_destroyed().
void soft::abi::add_queue_operations(verbs_context &table) {
  auto &operations = table.context.ops;
  operations.post_send = [](ibv_qp *qp, ibv_send_wr *request, ibv_send_wr **bad) {
    return static_cast<queue_pair &>(*qp).queues.sends.post(request, bad);
  };
  operations.post_recv = [](ibv_qp *qp, ibv_recv_wr *request, ibv_recv_wr **bad) {
    return static_cast<queue_pair &>(*qp).queues.post_receive(request, bad);
  };
  if (device_quirks().reads_entry_zero) operations.post_recv = post_receives_with_entry_zero;
  operations.post_srq_recv = [](ibv_srq *srq, ibv_recv_wr *request, ibv_recv_wr **bad) {
    return static_cast<srq_handle *>(srq)->post(request, bad);
  };
  operations.poll_cq = [](ibv_cq *cq, int count, ibv_wc *into) {
    auto &queue = static_cast<cq_handle &>(*cq).queue;
    return queue.poll(count, into, std::identity(), [&] { return queue.poll_all(count, into); });
  };
  operations.req_notify_cq = [](ibv_cq *cq, int solicited_only) {
    return status_of("ibv_req_notify_cq",
                     [&] { static_cast<cq_handle *>(cq)->queue.arm(solicited_only != 0); });
  };
}

extern "C" {

ibv_comp_channel *ibv_create_comp_channel(ibv_context *context) {
  TRACE_VERB(ibv_create_comp_channel, context);
  return pointer_from("ibv_create_comp_channel", [&] {
    return create<ibv_comp_channel, completion_channel>(find<soft::context>(context));
  });
}

int ibv_destroy_comp_channel(ibv_comp_channel *channel) {
  TRACE_VERB(ibv_destroy_comp_channel, channel);
  return destroy<completion_channel>("ibv_destroy_comp_channel", channel);
}

ibv_cq *ibv_create_cq(ibv_context *context, int cqe, void *cq_context, ibv_comp_channel *channel,
                      int comp_vector) {
  TRACE_VERB(ibv_create_cq, context, cqe, cq_context, channel, comp_vector);
  return pointer_from("ibv_create_cq", [&]() -> ibv_cq * {
    return &create_completion_queue(context, {static_cast<std::uint32_t>(cqe), cq_context, channel,
                                              static_cast<std::uint32_t>(comp_vector)});
  });
}

int ibv_resize_cq(ibv_cq *cq, int cqe) {
  TRACE_VERB(ibv_resize_cq, cq, cqe);
  return status_of("ibv_resize_cq", [&] { find<cq_handle>(cq).resize(cqe); });
}

int ibv_destroy_cq(ibv_cq *cq) {
  TRACE_VERB(ibv_destroy_cq, cq);
  return destroy<cq_handle>("ibv_destroy_cq", cq);
}

int ibv_get_cq_event(ibv_comp_channel *channel, ibv_cq **cq, void **cq_context) {
  TRACE_VERB(ibv_get_cq_event, channel, cq, cq_context);
  return minus_one_unless("ibv_get_cq_event", [&] {
    auto &source = find<completion_channel>(channel);
    *cq = check::is_on() ? &check::next_event(source) : &source.next_event();
    *cq_context = (*cq)->cq_context;
  });
}

// The CQ may be waiting in its destructor for this very call, so it is not looked up.
void ibv_ack_cq_events(ibv_cq *cq, unsigned nevents) {
  TRACE_VERB(ibv_ack_cq_events, cq, nevents);
  if (!context::is_usable(cq->context)) return static_cast<void>(context::refuse("ibv_ack_cq_events"));
  auto const left = static_cast<cq_handle *>(cq)->completion_events.acknowledge(nevents);
  if (check::is_on()) check::after_acknowledgement(left, "ibv_ack_cq_events");
}

ibv_srq *ibv_create_srq(ibv_pd *pd, ibv_srq_init_attr *srq_init_attr) {
  TRACE_VERB(ibv_create_srq, pd, srq_init_attr);
  return pointer_from("ibv_create_srq", [&] {
    return create<ibv_srq, srq_handle>(find<protection_domain>(pd), *srq_init_attr);
  });
}

int ibv_modify_srq(ibv_srq *srq, ibv_srq_attr *srq_attr, int srq_attr_mask) {
  TRACE_VERB(ibv_modify_srq, srq, srq_attr, srq_attr_mask);
  return status_of("ibv_modify_srq", [&] { find<srq_handle>(srq).modify(*srq_attr, srq_attr_mask); });
}

int ibv_query_srq(ibv_srq *srq, ibv_srq_attr *srq_attr) {
  TRACE_VERB(ibv_query_srq, srq, srq_attr);
  return status_of("ibv_query_srq", [&] { *srq_attr = find<srq_handle>(srq).query(); });
}

int ibv_destroy_srq(ibv_srq *srq) {
  TRACE_VERB(ibv_destroy_srq, srq);
  return destroy<srq_handle>("ibv_destroy_srq", srq);
}

ibv_qp *ibv_create_qp(ibv_pd *pd, ibv_qp_init_attr *qp_init_attr) {
  TRACE_VERB(ibv_create_qp, pd, qp_init_attr);
  return pointer_from("ibv_create_qp", [&] {
    auto &asked = *qp_init_attr;
    ibv_qp_init_attr_ex extended{asked.qp_context, asked.send_cq,       asked.recv_cq,
                                 asked.srq,        asked.cap,           asked.qp_type,
                                 asked.sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
    ibv_qp *created = &create_queue_pair(find<protection_domain>(pd).context, extended);
    asked.cap = extended.cap;
    return created;
  });
}

int ibv_modify_qp(ibv_qp *qp, ibv_qp_attr *attr, int attr_mask) {
  TRACE_VERB(ibv_modify_qp, qp, attr, attr_mask);
  return status_of("ibv_modify_qp", [&] {
    auto &subject = find<queue_pair>(qp);
    if (diagnostics::wanted().trace) trace::print_transition(*attr, attr_mask);
    if (check::is_on()) return check::modify(subject, *attr, attr_mask);
    subject.modify(*attr, attr_mask);
  });
}

int ibv_query_qp(ibv_qp *qp, ibv_qp_attr *attr, int attr_mask, ibv_qp_init_attr *init_attr) {
  TRACE_VERB(ibv_query_qp, qp, attr, attr_mask, init_attr);
  return status_of("ibv_query_qp", [&] { find<queue_pair>(qp).query(*attr, *init_attr); });
}

// Only a write's last bytes are ordered, not all of them.
int ibv_query_qp_data_in_order(ibv_qp *qp, ibv_wr_opcode op, std::uint32_t flags) {
  TRACE_VERB(ibv_query_qp_data_in_order, qp, op, flags);
  return 0;
}

int ibv_attach_mcast(ibv_qp *qp, ibv_gid const *gid, std::uint16_t lid) {
  TRACE_VERB(ibv_attach_mcast, qp, gid, lid);
  return status_of("ibv_attach_mcast", [&] { find<queue_pair>(qp).attach(*gid, lid); });
}

int ibv_detach_mcast(ibv_qp *qp, ibv_gid const *gid, std::uint16_t lid) {
  TRACE_VERB(ibv_detach_mcast, qp, gid, lid);
  return status_of("ibv_detach_mcast", [&] { find<queue_pair>(qp).detach(*gid); });
}

int ibv_destroy_qp(ibv_qp *qp) {
  TRACE_VERB(ibv_destroy_qp, qp);
  return destroy<queue_pair>("ibv_destroy_qp", qp);
}

}  // extern "C"
