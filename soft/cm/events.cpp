#include "cm/identifier.h"
#include "cm/manager.h"

namespace soft::cm {

std::unique_ptr<notice> identifier::make_event(rdma_cm_event_type type, int status, message const *cause) {
  auto made = std::make_unique<notice>(rdma_cm_event{.id = this, .event = type, .status = status});
  if (cause == nullptr) return made;
  made->private_data = cause->private_data;
  auto const *data = made->private_data.data();
  auto const size = cause->private_data_size();
  auto const &theirs = cause->offer;
  if (is_datagram()) {
    made->param.ud = {data, size};
    if (cause->what == message::kind::reply)
      made->param.ud = {data, size, path_.address_vector(), theirs.qp_number, RDMA_UDP_QKEY};
  } else {
    made->param.conn = {.private_data = data,
                        .private_data_len = size,
                        .responder_resources = theirs.initiator_depth,
                        .initiator_depth = theirs.responder_resources,
                        .flow_control = theirs.flow_control,
                        .retry_count = theirs.retry_count,
                        .rnr_retry_count = theirs.rnr_retry_count,
                        .srq = theirs.has_srq,
                        .qp_num = theirs.qp_number};
  }
  return made;
}

void identifier::post(rdma_cm_event_type type, int status, message const *cause) {
  post(make_event(type, status, cause));
}

void identifier::post(std::unique_ptr<notice> made) {
  if (has_failed_) return;
  made->owner = this;
  made->serial = manager_.next_serial();
  reports_to()->add(*unread_.emplace_back(std::move(made)));
}

void identifier::report_to(cm::channel *next) {
  if (auto *const last = reports_to()) {
    for (auto const &each : unread_) last->remove(*each);
    last->members.erase(this);
  }
  channel = next;
  if (next == nullptr) return;
  next->members.insert(this);
  for (auto const &each : unread_) next->add(*each);
}

// As in librdmacm, a QP moves when the program reads the event, and not when the message arrives.
std::unique_ptr<notice> identifier::take_event() {
  auto &next = *unread_.front();
  if (next.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    auto &born = *static_cast<identifier *>(next.id);
    born.context = context;
    manager_.assign(born, is_synchronous ? nullptr : reports_to());
  } else if (next.event == RDMA_CM_EVENT_CONNECT_RESPONSE && qp != nullptr) {
    finish_connecting(next);
  } else if (next.event == RDMA_CM_EVENT_REJECTED) {
    fail_qp();
  } else if (next.event == RDMA_CM_EVENT_MULTICAST_JOIN) {
    finish_joining(next);
  }
  reports_to()->remove(next);
  auto taken = std::move(unread_.front());
  unread_.pop_front();
  return taken;
}

void identifier::finish_connecting(notice &response) {
  try {
    require(stage_ == stage::answered, "the connection has ended meanwhile");
    start_qp(agreed_);
    confirm();
    response.event = RDMA_CM_EVENT_ESTABLISHED;
  } catch (failure const &failed) {
    response.event = RDMA_CM_EVENT_CONNECT_ERROR;
    response.status = -failed.code;
    fail_qp();
    // A connection fails once, so a rejection that followed the reply goes unreported.
    has_failed_ = true;
    for (; unread_.size() > 1; unread_.pop_back()) reports_to()->remove(*unread_.back());
  }
}

}  // namespace soft::cm
