#pragma once

#include "base/impl_of.h"
#include "connect/disconnect_watcher.h"
#include "connect/setup.h"

namespace verbena::detail {

// One end's QP on its way to being connected: the steps that RDMA CM and the TCP handshake share, in order.
class negotiation {
 public:
  negotiation(setup const &options, std::shared_ptr<device> const &on, std::shared_ptr<cq> chosen = nullptr);
  negotiation(negotiation const &) = delete;
  // Closes a QP that was not finished, since a callback may have kept it, with receives posted.
  ~negotiation();

  qp::impl &pair() const { return impl_of(*face_); }
  device const &port() const { return *face_->pd_ptr()->device_ptr(); }

  // Lowers our terms to what the peer can take.
  void narrow(std::uint32_t mtu, std::uint8_t outgoing_reads, std::uint8_t incoming_reads);

  // At a server. Gives the user data to reply with, or throws errc::rejected with the program's reason.
  task<std::vector<std::uint8_t>> show_request(socket_address client, std::vector<std::uint8_t> user_data);
  // At a client.
  task<void> show_reply(std::vector<std::uint8_t> user_data);

  void go_live(socket_address const &peer);
  // Once the peer is live too.
  std::shared_ptr<qp> finish(std::unique_ptr<control_link> control);

 private:
  setup const &options_;
  std::shared_ptr<qp> face_;

 public:
  route way;
};

}  // namespace verbena::detail
