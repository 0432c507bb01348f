#include "device/queues.h"

#include "device/footprint.h"

namespace soft {
namespace {

std::uint32_t checked_capacity(int entries) {
  require(entries > 0 && std::cmp_less_equal(entries, device_limits().cq_depth),
          "cqe is {}, and must be from 1 to max_cqe, {}", entries, device_limits().cq_depth);
  return static_cast<std::uint32_t>(entries);
}

ibv_srq_attr checked_sizes(ibv_srq_attr const &asked) {
  auto const &most = device_limits();
  require(most.srq_depth != 0, EOPNOTSUPP, "the device has no SRQs");
  require(asked.max_wr != 0 && asked.max_wr <= most.srq_depth,
          "max_wr is {}, and must be from 1 to max_srq_wr, {}", asked.max_wr, most.srq_depth);
  require(asked.max_sge <= most.entries, "max_sge is {}, and max_srq_sge {}", asked.max_sge, most.entries);
  return asked;
}

int advertised(int entries) { return device_quirks().doubles_cqe ? 2 * entries : entries; }

}  // namespace

cq_handle::cq_handle(soft::context &owner, int entries, void *user_context, completion_channel *events,
                     bool keeps_times)
    : child(owner),
      extensible{
          {.context = owner.native(), .channel = events, .cq_context = user_context, .handle = serial()}},
      channel_(events, "CQ"),
      pinned_(service().pin(footprint::of_cq(checked_capacity(entries)))),
      queue(node(), {owner.port.device, serial(), checked_capacity(entries),
                     events != nullptr ? events->file() : 0, keeps_times, [this] {
                       this->owner().raise(*this, {.element = {.cq = this}, .event_type = IBV_EVENT_CQ_ERR});
                     }}) {
  cqe = advertised(entries);
  if (channel_) channel_->attach(*this);
}

cq_handle::~cq_handle() {
  queue.close();
  if (channel_) channel_->detach(*this);
  owner().retire(*this);
  if (!owner().is_closing()) completion_events.wait_for_none();
}

void cq_handle::resize(int entries) {
  if (device_limits().cq_resize == 0 && device_quirks().resize_breaks_cq) {
    queue.overrun();
    queue.relay_events();
  }
  require(device_limits().cq_resize != 0, EOPNOTSUPP, "the device cannot resize a CQ");
  auto pinned = service().pin(footprint::of_cq(checked_capacity(entries)));
  queue.resize(checked_capacity(entries));
  std::scoped_lock const lock(queue.guard);
  pinned_ = std::move(pinned);
  cqe = advertised(entries);
}

srq_handle::srq_handle(protection_domain &domain, ibv_srq_init_attr &asked)
    : child(domain.owner()),
      ibv_srq{.context = domain.context, .srq_context = asked.srq_context, .pd = &domain, .handle = serial()},
      domain_(&domain, "SRQ"),
      pinned_(service().pin(footprint::of_srq(checked_sizes(asked.attr).max_wr, asked.attr.max_sge))),
      queue(node(), domain.serial(), asked.attr.max_wr, static_cast<std::uint32_t>(device_limits().srq_depth),
            asked.attr.max_sge) {
  queue.on_limit = [this] {
    owner().raise(*this, {.element = {.srq = this}, .event_type = IBV_EVENT_SRQ_LIMIT_REACHED});
  };
  asked.attr.max_sge = queue.max_entries;
}

int srq_handle::post(ibv_recv_wr *request, ibv_recv_wr **bad) {
  if (is_injected("ibv_post_srq_recv")) [[unlikely]] {
    *bad = request;
    return EIO;
  }
  int const error = queue.post(request, bad);
  node().scheduler.nudge(prompter::caller);
  return error;
}

void srq_handle::modify(ibv_srq_attr const &attributes, int mask) {
  require((mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)) == 0, "srq_attr_mask has unknown flags: {:#x}", mask);
  std::scoped_lock const lock(modifying_);
  bool const resizes = (mask & IBV_SRQ_MAX_WR) != 0;
  bool const arms = (mask & IBV_SRQ_LIMIT) != 0;
  require(!resizes || device_limits().srq_resize != 0, "the device cannot resize an SRQ");
  auto const depth = resizes ? checked_sizes({.max_wr = attributes.max_wr}).max_wr : queue.depth();
  auto const limit = arms ? attributes.srq_limit : queue.row.limit.load();
  require(limit <= depth, "srq_limit is {}, and max_wr {}", limit, depth);
  if (resizes) {
    auto pinned = service().pin(footprint::of_srq(depth, queue.max_entries), pinned_.amount());
    queue.resize(depth);
    pinned_ = std::move(pinned);
  }
  if (!arms) return;
  // What has been reached belongs to the limit before.
  if (queue.take_limit_event()) queue.on_limit();
  queue.row.limit = limit;
}

}  // namespace soft
