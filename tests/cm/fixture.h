#pragma once

#include "cm/resources.h"

namespace cm {

// InfiniBand's reasons for a rejection.
constexpr int nobody_listens = 8;
constexpr int rejected_by_program = 28;

inline id listen_on(channel const &events, address const &where, rdma_port_space space = RDMA_PS_TCP) {
  auto made = events.make_id(space);
  must(try_bind(made, where), "rdma_bind_addr");
  must(rdma_listen(made.get(), 0), "rdma_listen");
  return made;
}

inline void resolve(channel const &events, id const &own, address to) {
  must(rdma_resolve_addr(own.get(), nullptr, to.native(), resolve_timeout_ms), "rdma_resolve_addr");
  events.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  must(rdma_resolve_route(own.get(), resolve_timeout_ms), "rdma_resolve_route");
  events.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

// An id with a route and a QP, ready to connect.
inline id aim_at(channel const &events, address const &to, rdma_port_space space = RDMA_PS_TCP) {
  auto made = events.make_id(space);
  resolve(events, made, to);
  add_qp(made);
  return made;
}

inline id request_to(channel const &events, address const &to) {
  auto made = aim_at(events, to);
  must(rdma_connect(made.get(), nullptr), "rdma_connect");
  return made;
}

inline id accept_next(channel const &events) {
  id made(events.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  add_qp(made);
  must(rdma_accept(made.get(), nullptr), "rdma_accept");
  return made;
}

inline int try_attributes(id const &own, ibv_qp_state state) {
  ibv_qp_attr attributes{.qp_state = state};
  int mask = 0;
  return error_of(rdma_init_qp_attr(own.get(), &attributes, &mask));
}

// Waits until a request's id has learnt that its client is gone, which no event tells.
inline bool is_withdrawn(id const &request) {
  return verbs::eventually([&] { return try_attributes(request, IBV_QPS_RTR) == EINVAL; });
}

// Whether a message crosses between two ids whose QPs have the CQs that librdmacm made.
inline testing::AssertionResult carries_data(id const &from, id const &to) {
  constexpr std::size_t size = 64;
  verbs::buffer source(from->pd);
  verbs::buffer target(to->pd);
  must(rdma_post_recv(to.get(), nullptr, target.data(), size, target.mr.get()), "rdma_post_recv");
  must(rdma_post_send(from.get(), nullptr, source.data(), size, source.mr.get(), 0), "rdma_post_send");
  ibv_wc wc{};
  if (rdma_get_send_comp(from.get(), &wc) != 1 || wc.status != IBV_WC_SUCCESS)
    return testing::AssertionFailure() << "the send ended with " << ibv_wc_status_str(wc.status);
  if (rdma_get_recv_comp(to.get(), &wc) != 1 || target.at(0, size) != source.at(0, size))
    return testing::AssertionFailure() << "other bytes arrived";
  return testing::AssertionSuccess();
}

// Each test runs over IPv4 and IPv6.
struct each_family : testing::TestWithParam<int> {
  std::string const host = own_host(GetParam());
  std::string const anywhere = wildcard(GetParam());
  channel server_events;
  channel client_events;
};

#define OVER_BOTH_FAMILIES(suite)                                       \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(AF_INET, AF_INET6), \
                           [](auto const &each) { return each.param == AF_INET ? "ipv4" : "ipv6"; })

// A listener, and a client that is ready to connect to it.
struct two_sides : each_family {
  explicit two_sides(rdma_port_space space = RDMA_PS_TCP)
      : listener(listen_on(server_events, host, space)),
        client(aim_at(client_events, local_address(listener), space)) {}

  // Connects, and gives the server its id and a QP.
  notice request(rdma_conn_param asked = {}) {
    must(rdma_connect(client.get(), &asked), "rdma_connect");
    auto arrived = server_events.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
    server.reset(arrived.id);
    add_qp(server);
    return arrived;
  }

  // Accepts, and gives the client's event.
  notice accept(rdma_conn_param granted = {}) {
    must(rdma_accept(server.get(), &granted), "rdma_accept");
    auto arrived = client_events.expect(RDMA_CM_EVENT_ESTABLISHED);
    if (server->qp_type == IBV_QPT_RC) server_events.expect(RDMA_CM_EVENT_ESTABLISHED);
    return arrived;
  }

  id listener;
  id client;
  id server;
};

}  // namespace cm
