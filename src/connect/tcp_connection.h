#pragma once

#include "connect/acceptor.h"

// The two roles of the TCP handshake. The socket then stays open, so that each end hears at once when the
// other closes or dies.
namespace verbena::detail {

task<std::shared_ptr<qp>> connect_over_tcp(socket_address address, setup const &options);
std::unique_ptr<acceptor> listen_over_tcp(socket_address const &address);

}  // namespace verbena::detail
