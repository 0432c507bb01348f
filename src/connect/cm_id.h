#pragma once

#include "connect/address.h"
#include "connect/cm_channel.h"
#include "connect/private_data.h"
#include "loop/async_queue.h"

namespace verbena::detail {

class cm_id;

// A copy of an event that has been acknowledged.
struct cm_event {
  static constexpr int stale_connection = 10;  // a rejection's status

  // For an event that was not the one hoped for.
  error as_failure(socket_address const &peer) const;

  rdma_cm_event_type type{};
  int status = 0;
  // What the peer allows this end, and asks of it.
  std::uint8_t outgoing_reads = 0;
  std::uint8_t incoming_reads = 0;
  private_data data;
  std::unique_ptr<cm_id> request;  // the new id of a CONNECT_REQUEST
};

// An rdma_cm_id and its unread events. It never has the QP, which may be of another context. Destroying it
// rejects or disconnects its peer.
class cm_id {
 public:
  // On the current loop's channel.
  cm_id();
  cm_id(std::shared_ptr<cm_channel> channel, rdma_cm_id &requested);
  cm_id(cm_id const &) = delete;
  ~cm_id();

  rdma_cm_id *handle() const { return handle_; }
  socket_address local_address() const { return socket_address(*rdma_get_local_addr(handle_)); }
  socket_address peer_address() const { return socket_address(*rdma_get_peer_addr(handle_)); }
  // Once it has a device.
  std::string device_name() const { return ibv_get_device_name(handle_->verbs->device); }
  std::uint16_t port_num() const { return handle_->port_num; }

  // On any loop, one call at a time. Cancelling it loses nothing.
  task<cm_event> next();
  // Throws for any other.
  task<void> expect(rdma_cm_event_type wanted, socket_address peer);

  // RDMA CM then finds the path for that class, and tells the peer.
  void set_traffic_class(std::optional<std::uint8_t> wanted) const;
  // For a request that has not been accepted.
  void reject(std::string_view reason, std::optional<std::uint32_t> needed_mtu = {}) const;

  // Takes the event, unless it is of no use or too many wait. Under the channel's mutex.
  void offer(cm_event &arrived);

 private:
  std::shared_ptr<cm_channel> channel_;
  rdma_cm_id *handle_ = nullptr;
  async_queue<cm_event> unread_;
};

}  // namespace verbena::detail
