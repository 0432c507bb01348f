#pragma once

#include "connect/acceptor.h"

// The two roles of RDMA CM. The library makes the QP itself and moves it by hand:
//
//   client   request ──>           <── RTR, RTS, reply       server
//            RTR, RTS, establish ──>   ESTABLISHED
namespace verbena::detail {

task<std::shared_ptr<qp>> connect_over_cm(socket_address address, setup const &options);
std::unique_ptr<acceptor> listen_over_cm(socket_address const &address, setup const &options);

}  // namespace verbena::detail
