#pragma once

#include "connect/cm_id.h"
#include "connect/negotiation.h"

// From an IP address to a QP's route, by RDMA CM.
namespace verbena::detail {

// RDMA CM does not route loopback on RoCE, so there it becomes the device's own address. Others are kept.
socket_address without_loopback(socket_address const &address, setup const &options);

// An id with a route to `peer`, from a port that the options allow.
task<std::unique_ptr<cm_id>> find_route(socket_address peer, setup const &options);

// Throws unless the options allow the id's port.
void check_port(cm_id const &id, setup const &options);

// Takes what the two CMs have settled, once the peer's message has come. Gives their MTU, which is not taken.
std::uint32_t adopt_route(negotiation &ours, cm_id const &id);

// The MTU that a client's request will name.
std::uint32_t path_mtu(cm_id const &id);

}  // namespace verbena::detail
