#include "check/trace/call.h"
#include "cm/abi/results.h"

using namespace soft;
using namespace soft::cm;

namespace {

// Runs a call that ends in an event. A synchronous id waits for that, keeps it, and fails with its status.
template <class Body>
int with_outcome(rdma_cm_id *handle, Body body, char const *call = __builtin_FUNCTION()) {
  return result_of(
      [&] {
        manager::access state;
        auto &own = state->find(handle);
        body(own);
        if (!own.is_synchronous) return;
        release_event(state, own);
        own.event = state->lend(state.wait_for_event(own.channel));
        require(own.event->event != RDMA_CM_EVENT_REJECTED, ECONNREFUSED,
                "the request was rejected, with reason {}", own.event->status);
        require(own.event->status == 0, std::abs(own.event->status), "it ended with {}",
                rdma_event_str(own.event->event));
      },
      call);
}

ibv_qp_type qp_type_of(rdma_port_space space) {
  if (space == RDMA_PS_UDP || space == RDMA_PS_IPOIB) return IBV_QPT_UD;
  require(space == RDMA_PS_TCP || space == RDMA_PS_IB, "ps is {:#x}, which is no port space", +space);
  return IBV_QPT_RC;
}

// An id that has no address yet has zeros there. A wrong handle also gives 0, and sets errno.
__be16 port_in(rdma_cm_id *handle, sockaddr_in rdma_addr::*either_family) {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  __be16 port = 0;
  with_id(handle, [&](identifier &own) { port = (own.route.addr.*either_family).sin_port; });
  return port;
}

}  // namespace

extern "C" {

int rdma_create_id(rdma_event_channel *channel, rdma_cm_id **id, void *context, rdma_port_space ps) {
  TRACE_VERB(rdma_create_id, channel, id, context, ps);
  return result_of([&] {
    require(id != nullptr, "id is null");
    auto const type = qp_type_of(ps);
    manager::access const state;
    auto &target = channel != nullptr ? *state->find(channel) : state->create_channel();
    auto &created = state->create(context, ps, type);
    created.report_to(&target);
    created.is_synchronous = channel == nullptr;
    *id = &created;
  });
}

int rdma_destroy_id(rdma_cm_id *id) {
  TRACE_VERB(rdma_destroy_id, id);
  return result_of([&] {
    manager::access state;
    auto &own = state->find(id);
    require(!std::exchange(own.is_being_destroyed, true), "another thread is destroying the id");
    // A program that acknowledged this event itself has still asked for the id to go.
    if (state->is_lent(own.event)) release_event(state, own);
    state->close(own);
    state.wait_for_acknowledgements(own);
    state->discard(own);
  });
}

int rdma_bind_addr(rdma_cm_id *id, sockaddr *addr) {
  TRACE_VERB(rdma_bind_addr, id, addr);
  return with_id(id, [&](identifier &own) { own.bind(address::from(addr)); });
}

// The kernel drops a request beyond the backlog and the peer repeats it, so all arrive in the end.
int rdma_listen(rdma_cm_id *id, int backlog) {
  TRACE_VERB(rdma_listen, id, backlog);
  return with_id(id, [](identifier &own) { own.listen(); });
}

int rdma_resolve_addr(rdma_cm_id *id, sockaddr *src_addr, sockaddr *dst_addr, int timeout_ms) {
  TRACE_VERB(rdma_resolve_addr, id, src_addr, dst_addr, timeout_ms);
  return with_outcome(id, [&](identifier &own) { own.resolve_address(src_addr, address::from(dst_addr)); });
}

int rdma_resolve_route(rdma_cm_id *id, int timeout_ms) {
  TRACE_VERB(rdma_resolve_route, id, timeout_ms);
  return with_outcome(id, [&](identifier &own) {
    require(timeout_ms != 0, "timeout_ms is 0");
    own.resolve_route();
  });
}

int rdma_connect(rdma_cm_id *id, rdma_conn_param *conn_param) {
  TRACE_VERB(rdma_connect, id, conn_param);
  return with_outcome(id, [&](identifier &own) { own.connect(conn_param); });
}

int rdma_accept(rdma_cm_id *id, rdma_conn_param *conn_param) {
  TRACE_VERB(rdma_accept, id, conn_param);
  bool is_datagram = false;
  with_id(id, [&](identifier &own) { is_datagram = own.is_datagram(); });
  auto const accept = [&](identifier &own) { own.accept(conn_param); };
  // No event follows the answer to a datagram lookup.
  return is_datagram ? with_id(id, accept) : with_outcome(id, accept);
}

int rdma_reject(rdma_cm_id *id, void const *private_data, std::uint8_t private_data_len) {
  TRACE_VERB(rdma_reject, id, private_data, private_data_len);
  return with_id(id,
                 [&](identifier &own) { own.reject(refusal::by_program, private_data, private_data_len); });
}

int rdma_reject_ece(rdma_cm_id *id, void const *private_data, std::uint8_t private_data_len) {
  TRACE_VERB(rdma_reject_ece, id, private_data, private_data_len);
  return with_id(
      id, [&](identifier &own) { own.reject(refusal::vendor_option, private_data, private_data_len); });
}

int rdma_establish(rdma_cm_id *id) {
  TRACE_VERB(rdma_establish, id);
  return with_id(id, [](identifier &own) { own.establish(); });
}

int rdma_notify(rdma_cm_id *id, ibv_event_type event) {
  TRACE_VERB(rdma_notify, id, event);
  return with_id(id, [&](identifier &own) { own.notify(event); });
}

int rdma_disconnect(rdma_cm_id *id) {
  TRACE_VERB(rdma_disconnect, id);
  return with_outcome(id, [](identifier &own) { own.disconnect(); });
}

int rdma_join_multicast_ex(rdma_cm_id *id, rdma_cm_join_mc_attr_ex *mc_join_attr, void *context) {
  TRACE_VERB(rdma_join_multicast_ex, id, mc_join_attr, context);
  return with_outcome(id, [&](identifier &own) {
    require(mc_join_attr != nullptr, "mc_join_attr is null");
    auto const [given, flags, group] = *mc_join_attr;
    require(given < RDMA_CM_JOIN_MC_ATTR_RESERVED, ENOTSUP, "comp_mask has unknown flags: {:#x}", given);
    require(given == (RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) &&
                flags < RDMA_MC_JOIN_FLAG_RESERVED,
            "comp_mask must name the address and the flags, and join_flags be a known one");
    own.join(address::from(group).host, flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context);
  });
}

int rdma_join_multicast(rdma_cm_id *id, sockaddr *addr, void *context) {
  TRACE_VERB(rdma_join_multicast, id, addr, context);
  return with_outcome(id, [&](identifier &own) { own.join(address::from(addr).host, false, context); });
}

int rdma_leave_multicast(rdma_cm_id *id, sockaddr *addr) {
  TRACE_VERB(rdma_leave_multicast, id, addr);
  return with_id(id, [&](identifier &own) { own.leave(address::from(addr).host); });
}

int rdma_set_option(rdma_cm_id *id, int level, int optname, void *optval, std::size_t optlen) {
  TRACE_VERB(rdma_set_option, id, level, optname, optval, optlen);
  return with_id(id, [&](identifier &own) {
    require(level == RDMA_OPTION_ID, level == RDMA_OPTION_IB ? EOPNOTSUPP : ENOSYS,
            "level must be RDMA_OPTION_ID");
    own.set_option(optname, {static_cast<std::byte const *>(optval), optlen});
  });
}

__be16 rdma_get_src_port(rdma_cm_id *id) {
  TRACE_VERB(rdma_get_src_port, id);
  return port_in(id, &rdma_addr::src_sin);
}
__be16 rdma_get_dst_port(rdma_cm_id *id) {
  TRACE_VERB(rdma_get_dst_port, id);
  return port_in(id, &rdma_addr::dst_sin);
}

}  // extern "C"
