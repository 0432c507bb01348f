#pragma once

#include <verbena/connect.h>

#include "connect/resolve.h"

namespace verbena::detail {

// A connection_options that owns what it refers to, and the choices that follow from it.
struct setup {
  explicit setup(connection_options const &options);

  // Throws for options that no connection could meet.
  void check(purpose use) const;
  // Throws errc::too_long for more than that end can give.
  void check_user_data(std::vector<std::uint8_t> const &given, purpose use) const;

  // The device for a connection that has this address at our end.
  std::shared_ptr<device> device_for(socket_address const &local) const;
  // Whether the options let a connection use that port.
  bool allows(std::string const &name, std::uint16_t port) const;
  // The device for a connection that RDMA CM has put on that port.
  std::shared_ptr<device> device_on(std::string const &name, std::uint16_t port) const;
  // The GID for a connection that has this address at our end.
  int gid_index_for(device const &port, socket_address const &local) const;
  // A default CQ of the next of `loops`, with room for a QP now. Null if there are no loops.
  task<std::shared_ptr<cq>> cq_of_next_loop(std::shared_ptr<device> on) const;
  // In INIT, in its own domain unless one was given, and driven by this loop unless its CQ has a driver.
  std::shared_ptr<qp> make_qp(std::shared_ptr<device> const &on, std::shared_ptr<cq> chosen) const;

  verbena::via via;
  std::vector<std::uint8_t> user_data;
  std::string device_name;
  std::uint16_t device_port;
  std::shared_ptr<pd> domain;
  std::shared_ptr<cq> completions;
  std::shared_ptr<srq> shared;
  qp_options queues;
  std::chrono::milliseconds timeout;
  std::size_t backlog;
  std::function<void(std::shared_ptr<qp> const &)> prepare;  // a client's
  std::function<void(connection_request &)> on_request;      // a server's
  std::vector<loop *> loops;                                 // a server's

 private:
  // The one that the user's pd, srq or cq implies, or null.
  std::shared_ptr<device> given_device() const;

  mutable std::size_t turns_ = 0;  // that `loops` have had
};

}  // namespace verbena::detail
