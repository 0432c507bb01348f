#include "queue/shared_receive_queue.h"

#include "device/hostility.h"

namespace soft {
namespace {

std::uint32_t checked_depth(ibv_srq_attr const &asked) {
  require(asked.max_wr != 0 && asked.max_wr <= device_limits().srq_depth &&
          asked.max_sge <= device_limits().entries);
  return asked.max_wr;
}

}  // namespace

shared_receive_queue::shared_receive_queue(protection_domain &domain, ibv_srq_init_attr &asked)
    : child(domain.owner()),
      ibv_srq{.context = domain.context, .srq_context = asked.srq_context, .pd = &domain, .handle = serial()},
      domain_(domain),
      receives_(domain, checked_depth(asked.attr), asked.attr.max_sge, receive_queue::sharing::shared) {
  asked.attr.max_sge = receives_.max_entries();
}

int shared_receive_queue::post(ibv_recv_wr *request, ibv_recv_wr **bad) {
  if (is_struck("ibv_post_srq_recv")) [[unlikely]] {
    *bad = request;
    return EIO;
  }
  std::unique_lock lock(receives_.shared_guard());
  int const error = receives_.post(request, bad);
  lock.unlock();
  if (receives_.take_wish()) [[unlikely]]
    node().directory.ring_all();
  node().scheduler.nudge(prompter::caller);
  return error;
}

void shared_receive_queue::modify(ibv_srq_attr const &attributes, int mask) {
  require((mask & ~IBV_SRQ_LIMIT) == 0);
  if (mask == 0) return;
  require(attributes.srq_limit <= receives_.depth());
  receives_.ring().limit = attributes.srq_limit;
}

ibv_srq_attr shared_receive_queue::query() const {
  return {
      .max_wr = receives_.depth(), .max_sge = receives_.max_entries(), .srq_limit = receives_.ring().limit};
}

void shared_receive_queue::relay_events() {
  if (!receives_.ring().limit_reached.exchange(false)) return;
  owner().raise(*this, {.element = {.srq = this}, .event_type = IBV_EVENT_SRQ_LIMIT_REACHED});
}

}  // namespace soft
