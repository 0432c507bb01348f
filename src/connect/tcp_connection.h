#pragma once

#include "connect/setup.h"
#include "connect/tcp_socket.h"

// The two roles of the TCP handshake. The socket then stays open, so that each end hears at once when the
// other closes or dies.
namespace verbena::detail {

task<std::shared_ptr<qp>> connect_over_tcp(socket_address address, setup const &options);

// Thrown by accept_over_tcp() for a failure that is ours, not the client's.
struct own_failure {
  error cause;
};

task<std::shared_ptr<qp>> accept_over_tcp(tcp_socket &client, setup const &options);
void refuse_over_tcp(tcp_socket const &client, std::string_view reason);

}  // namespace verbena::detail
