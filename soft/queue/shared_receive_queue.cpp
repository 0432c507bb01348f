#include "queue/shared_receive_queue.h"

#include "device/hostility.h"
#include "queue/footprint.h"

namespace soft {
namespace {

std::uint32_t checked_depth(ibv_srq_attr const &asked) {
  require(device_limits().srq_depth != 0, EOPNOTSUPP);
  require(asked.max_wr != 0 && asked.max_wr <= device_limits().srq_depth &&
          asked.max_sge <= device_limits().entries);
  return asked.max_wr;
}

}  // namespace

shared_receive_queue::shared_receive_queue(protection_domain &domain, ibv_srq_init_attr &asked)
    : child(domain.owner()),
      ibv_srq{.context = domain.context, .srq_context = asked.srq_context, .pd = &domain, .handle = serial()},
      domain_(domain),
      counted_(node().shared_queue_indices),
      receives_(domain, checked_depth(asked.attr), asked.attr.max_sge, receive_queue::sharing::shared),
      pinned_(node().pin(footprint::of_srq(asked.attr.max_wr, asked.attr.max_sge))) {
  asked.attr.max_sge = receives_.max_entries();
}

int shared_receive_queue::post(ibv_recv_wr *request, ibv_recv_wr **bad) {
  if (is_struck("ibv_post_srq_recv")) [[unlikely]] {
    *bad = request;
    return EIO;
  }
  std::unique_lock lock(receives_.shared_guard());
  int const error = receives_.post<receive_queue::sharing::shared>(request, bad);
  lock.unlock();
  if (receives_.take_wish()) [[unlikely]]
    node().directory.ring_all();
  node().scheduler.nudge(prompter::caller);
  return error;
}

void shared_receive_queue::modify(ibv_srq_attr const &attributes, int mask) {
  require((mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)) == 0);
  std::scoped_lock const lock(receives_.shared_guard());
  bool const resizes = (mask & IBV_SRQ_MAX_WR) != 0;
  bool const arms = (mask & IBV_SRQ_LIMIT) != 0;
  require(!resizes || device_limits().srq_resize != 0);
  auto const depth = resizes ? checked_depth({.max_wr = attributes.max_wr}) : receives_.depth();
  require((arms ? attributes.srq_limit : receives_.ring().limit.load()) <= depth);
  if (resizes) {
    auto pinned = node().pin(footprint::of_srq(depth, receives_.max_entries()), pinned_.amount());
    receives_.resize(depth);
    pinned_ = std::move(pinned);
  }
  if (arms) receives_.ring().limit = attributes.srq_limit;
}

ibv_srq_attr shared_receive_queue::query() {
  std::scoped_lock const lock(receives_.shared_guard());
  return {
      .max_wr = receives_.depth(), .max_sge = receives_.max_entries(), .srq_limit = receives_.ring().limit};
}

void shared_receive_queue::relay_events() {
  if (!receives_.ring().limit_reached.exchange(false)) return;
  owner().raise(*this, {.element = {.srq = this}, .event_type = IBV_EVENT_SRQ_LIMIT_REACHED});
}

}  // namespace soft
