#include "connect/cm_id.h"

#include <fmt/format.h>

#include "base/errors.h"

namespace verbena::detail {
namespace {

// Reasons for a rejection, from the InfiniBand specification.
constexpr int invalid_service_id = 8;
constexpr int consumer_reject = 28;

// As many as wait in a TCP socket's queue.
constexpr std::size_t most_unread_requests = 4096;

}  // namespace

error cm_event::as_failure(socket_address const &peer) const {
  auto const number = [&](int otherwise) { return status < 0 ? -status : otherwise; };
  switch (type) {
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
      return system_failure(number(EHOSTUNREACH), "no RDMA device has a route to {}", peer.text());
    case RDMA_CM_EVENT_UNREACHABLE:
      return system_failure(number(EHOSTUNREACH), "RDMA CM had no answer from {}", peer.text());
    case RDMA_CM_EVENT_REJECTED:
      if (status == invalid_service_id)
        return system_failure(ECONNREFUSED, "nobody listens for RDMA CM at {}", peer.text());
      if (status == stale_connection)
        return failure(errc::rejected,
                       "the peer's RDMA CM takes the request for a stale connection's: try again later");
      if (status != consumer_reject)
        return failure(errc::rejected, "the peer's RDMA CM refused, with reason {}", status);
      if (auto const reason = data.text(); !reason.empty())
        return failure(errc::rejected, "the peer refused, saying {:?}", reason);
      // The kernel answers so for a listener that is bound to another address, or that has replied and timed
      // out.
      return {errc::rejected,
              fmt::format("{} gave no reason for refusing: it may have left, have stopped waiting for this "
                          "end, or listen on another address",
                          peer.text()),
              error::effect::none, errno_code(ECONNREFUSED)};
    case RDMA_CM_EVENT_DISCONNECTED:
      return failure(errc::peer_closed, "the peer at {} closed the connection, or died", peer.text());
    case RDMA_CM_EVENT_DEVICE_REMOVAL: return failure(errc::device_failed, "the RDMA device was removed");
    default:
      return system_failure(number(EPROTO), "RDMA CM reported {} for {}", rdma_event_str(type), peer.text());
  }
}

cm_id::cm_id() : channel_(cm_channel::of_current_loop()) {
  checked(rdma_create_id(channel_->handle(), &handle_, this, RDMA_PS_TCP), "create an RDMA CM id");
}

cm_id::cm_id(std::shared_ptr<cm_channel> channel, rdma_cm_id &requested)
    : channel_(std::move(channel)), handle_(&requested) {
  handle_->context = this;
}

cm_id::~cm_id() {
  if (channel_->is_inherited()) return;
  std::scoped_lock const lock(channel_->mutex);
  rdma_destroy_id(handle_);
}

void cm_id::set_traffic_class(std::optional<std::uint8_t> wanted) const {
  if (!wanted) return;
  checked(rdma_set_option(handle_, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &*wanted, sizeof *wanted),
          "give RDMA CM the traffic class");
}

void cm_id::reject(std::string_view reason, std::optional<std::uint32_t> needed_mtu) const {
  auto const encoded = private_data::from_text(reason, needed_mtu).encode(private_data::message::rejection);
  rdma_reject(handle_, encoded.data(), static_cast<std::uint8_t>(encoded.size()));
}

void cm_id::offer(cm_event &arrived) {
  if (arrived.type == RDMA_CM_EVENT_ADDR_CHANGE || arrived.type == RDMA_CM_EVENT_TIMEWAIT_EXIT) return;
  if (arrived.request && unread_.size() >= most_unread_requests)
    return arrived.request->reject("the listener's backlog is full: too many requests wait to be read");
  unread_.push_back(std::move(arrived));
}

task<cm_event> cm_id::next() {
  // The answer is often there already, and a busy loop looks at its descriptors only now and then.
  channel_->read();
  auto const reading = unread_.size() == 0 ? channel_->read_here() : nullptr;
  co_return co_await unread_.pop();
}

task<void> cm_id::expect(rdma_cm_event_type wanted, socket_address peer) {
  auto const arrived = co_await next();
  if (arrived.type != wanted) throw arrived.as_failure(peer);
}

}  // namespace verbena::detail
