#pragma once

#include <verbena/connect.h>

#include "connect/address.h"

namespace verbena::detail {

// A connection_options that owns what it refers to, and the choices that follow from it.
struct setup {
  explicit setup(connection_options const &options);

  // Throws for options that no connection could meet.
  void check() const;

  // The domain for a connection that has this address at our end.
  std::shared_ptr<pd> domain_for(socket_address const &local) const;
  // The GID for it, on that domain's port.
  int gid_index_for(device const &port, socket_address const &local) const;
  // In INIT, and driven by the current loop unless its CQ has a driver.
  std::shared_ptr<qp> make_qp(std::shared_ptr<pd> const &in) const;

  std::vector<std::uint8_t> user_data;
  std::string device_name;
  std::uint16_t device_port;
  std::shared_ptr<pd> domain;
  std::shared_ptr<cq> completions;
  std::shared_ptr<srq> shared;
  qp_options queues;
  std::chrono::milliseconds timeout;
  std::size_t backlog;
};

inline constexpr std::chrono::seconds default_keep_alive{1};

}  // namespace verbena::detail
