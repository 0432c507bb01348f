#include "cm/differences.h"
#include "cm/fixture.h"

namespace cm {
namespace {

struct addresses : each_family {
  // Reserved for documentation, so no host has it.
  address foreign() const { return {GetParam() == AF_INET ? "203.0.113.9" : "2001:db8:ffff::9", 7471}; }
  // The kernel counts loopback as a wildcard.
  bool is_specific() const { return host != loopback(GetParam()); }

  id first = server_events.make_id();
  id second = server_events.make_id();
};
OVER_BOTH_FAMILIES(addresses);

TEST_P(addresses, a_wildcard_or_loopback_bind_names_no_device) {
  ASSERT_EQ(try_bind(first, anywhere), 0);
  ASSERT_EQ(try_bind(second, loopback(GetParam())), 0);
  EXPECT_EQ(first->verbs, nullptr);
  EXPECT_EQ(second->verbs, nullptr);
}

TEST_P(addresses, binding_the_devices_address_names_the_device) {
  ASSERT_EQ(try_bind(first, host), 0);
  EXPECT_EQ(first->verbs, is_specific() ? device() : nullptr);
  EXPECT_EQ(local_address(first).host(), host);
}

TEST_P(addresses, port_zero_picks_a_free_port) {
  ASSERT_EQ(try_bind(first, host), 0);
  ASSERT_EQ(try_bind(second, host), 0);
  EXPECT_NE(local_address(first).port(), 0);
  EXPECT_NE(local_address(first).port(), local_address(second).port());
  EXPECT_EQ(ntohs(rdma_get_src_port(first.get())), local_address(first).port());
}

TEST_P(addresses, a_foreign_address_cannot_be_bound) { EXPECT_EQ(try_bind(first, foreign()), EADDRNOTAVAIL); }

TEST_P(addresses, an_id_is_bound_once) {
  ASSERT_EQ(try_bind(first, host), 0);
  EXPECT_EQ(try_bind(first, host), EINVAL);
}

TEST_P(addresses, a_taken_port_is_refused) {
  ASSERT_EQ(try_bind(first, host), 0);
  EXPECT_EQ(try_bind(second, local_address(first)), is_specific() ? EADDRINUSE : EADDRNOTAVAIL);
  EXPECT_EQ(try_bind(second, {anywhere, local_address(first).port()}), EADDRNOTAVAIL);
}

TEST_P(addresses, a_wildcard_takes_the_port_on_every_address) {
  ASSERT_EQ(try_bind(first, anywhere), 0);
  EXPECT_EQ(try_bind(second, {host, local_address(first).port()}), EADDRNOTAVAIL);
}

TEST_P(addresses, a_connecting_id_holds_its_port) {
  resolve(server_events, first, {host, 7471});
  EXPECT_EQ(try_bind(second, {anywhere, local_address(first).port()}), EADDRNOTAVAIL);
}

TEST_P(addresses, port_spaces_are_apart_from_each_other_and_from_tcp) {
  address where(loopback(GetParam()));
  socklen_t size = sizeof where;
  int const tcp = socket(GetParam(), SOCK_STREAM, 0);
  ASSERT_EQ(bind(tcp, where.native(), size), 0);
  ASSERT_EQ(getsockname(tcp, where.native(), &size), 0);
  EXPECT_EQ(try_bind(first, where), 0);
  EXPECT_EQ(try_bind(server_events.make_id(RDMA_PS_UDP), where), 0);
  close(tcp);
}

TEST_P(addresses, a_port_is_free_once_its_listener_closes_though_connections_live) {
  auto listener = listen_on(server_events, host);
  auto const where = local_address(listener);
  auto const client = request_to(client_events, where);
  auto const server = accept_next(server_events);
  client_events.expect(RDMA_CM_EVENT_ESTABLISHED);
  listener.reset();
  listener = listen_on(server_events, where);
  EXPECT_TRUE(carries_data(client, server));
}

TEST_P(addresses, ids_that_share_a_port_cannot_listen_on_it) {
  ASSERT_EQ(try_option(first, RDMA_OPTION_ID_REUSEADDR, 1), 0);
  ASSERT_EQ(try_option(second, RDMA_OPTION_ID_REUSEADDR, 1), 0);
  ASSERT_EQ(try_bind(first, anywhere), 0);
  ASSERT_EQ(try_bind(second, local_address(first)), 0);
  EXPECT_EQ(error_of(rdma_listen(first.get(), 0)), EADDRNOTAVAIL);
  second.reset();
  EXPECT_EQ(rdma_listen(first.get(), 0), 0);
}

TEST_P(addresses, the_ipv6_wildcard_serves_both_families) {
  auto const listener = listen_on(server_events, wildcard(AF_INET6));
  address const where(host, local_address(listener).port());
  auto const client = request_to(client_events, where);
  EXPECT_EQ(local_address(accept_next(server_events)), where);
}

TEST_P(addresses, wildcards_kept_to_their_families_share_a_port) {
  ASSERT_EQ(try_option(first, RDMA_OPTION_ID_AFONLY, 1), 0);
  ASSERT_EQ(try_bind(first, wildcard(AF_INET6)), 0);
  ASSERT_EQ(rdma_listen(first.get(), 0), 0);
  auto const port = local_address(first).port();
  second = listen_on(server_events, {wildcard(AF_INET), port});
  auto const client = request_to(client_events, {host, port});
  auto const arrived = server_events.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  id const server(arrived.id);
  EXPECT_EQ(arrived.listen_id, (GetParam() == AF_INET ? second : first).get());
}

TEST_P(addresses, a_listener_on_loopback_is_reached_at_the_devices_address) {
  auto const listener = listen_on(server_events, loopback(GetParam()));
  auto const client = request_to(client_events, {host, local_address(listener).port()});
  EXPECT_EQ(local_address(accept_next(server_events)).host(), host);
}

TEST_P(addresses, resolving_gives_the_device_a_source_and_a_path) {
  resolve(server_events, first, {host, 7471});
  EXPECT_EQ(first->verbs, device());
  EXPECT_EQ(first->port_num, verbs::port);
  EXPECT_EQ(local_address(first).host(), host);
  EXPECT_EQ(peer_address(first), address(host, 7471));
  EXPECT_EQ(ntohs(rdma_get_dst_port(first.get())), 7471);
  ASSERT_EQ(first->route.num_paths, 1);
  EXPECT_EQ(first->route.path_rec->mtu, device_port().active_mtu);
}

TEST_P(addresses, a_foreign_address_does_not_resolve) {
  int const error = error_of(rdma_resolve_addr(first.get(), nullptr, foreign().native(), resolve_timeout_ms));
  EXPECT_EQ(error, differs::resolving_foreign_address.here());
  if (error == 0) {
    EXPECT_LT(server_events.expect(RDMA_CM_EVENT_ADDR_ERROR).status, 0);
  }
  EXPECT_EQ(first->verbs, nullptr);
}

TEST_P(addresses, a_source_of_the_other_family_is_refused) {
  ASSERT_EQ(try_bind(first, wildcard(GetParam() == AF_INET ? AF_INET6 : AF_INET)), 0);
  EXPECT_EQ(error_of(rdma_resolve_addr(first.get(), nullptr, address(host).native(), resolve_timeout_ms)),
            EINVAL);
}

TEST(unbound_id, listens_on_a_free_port_of_the_ipv4_wildcard) {
  channel const events;
  auto const own = events.make_id();
  ASSERT_EQ(rdma_listen(own.get(), 0), 0);
  EXPECT_EQ(local_address(own).host(), wildcard(AF_INET));
  EXPECT_NE(local_address(own).port(), 0);
  EXPECT_EQ(error_of(rdma_listen(own.get(), 0)), EINVAL);
}

TEST(unbound_id, refuses_the_calls_of_later_stages) {
  channel const events;
  auto const own = events.make_id();
  EXPECT_EQ(try_attributes(own, IBV_QPS_INIT), EINVAL);
  EXPECT_EQ(error_of(rdma_reject(own.get(), nullptr, 0)), EINVAL);
  EXPECT_EQ(error_of(rdma_establish(own.get())), EINVAL);
  EXPECT_EQ(error_of(rdma_notify(own.get(), IBV_EVENT_COMM_EST)), EINVAL);
  EXPECT_TRUE(events.quiet());
}

TEST(unbound_id, refuses_an_address_that_is_not_ip) {
  channel const events;
  sockaddr_storage other{.ss_family = AF_UNIX};
  EXPECT_EQ(error_of(rdma_bind_addr(events.make_id().get(), reinterpret_cast<sockaddr *>(&other))), EINVAL);
}

TEST(unbound_id, refuses_unknown_options_and_wrong_sizes) {
  channel const events;
  auto const own = events.make_id();
  EXPECT_EQ(try_option(own, 99, 1), ENOSYS);
  EXPECT_EQ(try_option(own, RDMA_OPTION_ID_TOS, 1), EINVAL);
  EXPECT_EQ(try_option(own, RDMA_OPTION_ID_REUSEADDR, std::uint8_t{1}), EINVAL);
  EXPECT_EQ(try_option(events.make_id(RDMA_PS_UDP), RDMA_OPTION_ID_ACK_TIMEOUT, std::uint8_t{14}), EINVAL);
}

}  // namespace
}  // namespace cm
