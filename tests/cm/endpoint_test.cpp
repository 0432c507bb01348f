#include <netdb.h>

#include <future>

#include "cm/fixture.h"

namespace cm {
namespace {

owned<rdma_addrinfo> find_address(address const &where, rdma_addrinfo const &hints = {}) {
  rdma_addrinfo *found = nullptr;
  must(rdma_getaddrinfo(where.host().c_str(), std::to_string(where.port()).c_str(), &hints, &found),
       "rdma_getaddrinfo");
  return owned<rdma_addrinfo>(found);
}

id make_endpoint(address const &where, int flags = 0) {
  auto wanted = small_qp();
  auto const info = find_address(where, {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP});
  rdma_cm_id *made = nullptr;
  must(rdma_create_ep(&made, info.get(), nullptr, &wanted), "rdma_create_ep");
  return id(made);
}

struct endpoints : each_family {
  endpoints() {
    must(rdma_listen(listener.get(), 0), "rdma_listen");
    client = make_endpoint(local_address(listener));
  }

  // The errno of the client's rdma_connect, which blocks until the server has answered.
  std::future<int> start_connecting() const {
    return std::async(std::launch::async, [this] { return error_of(rdma_connect(client.get(), nullptr)); });
  }
  void take_request() {
    rdma_cm_id *taken = nullptr;
    must(rdma_get_request(listener.get(), &taken), "rdma_get_request");
    server.reset(taken);
  }

  id listener = make_endpoint(host, RAI_PASSIVE);
  id client;
  id server;
};
OVER_BOTH_FAMILIES(endpoints);

TEST_P(endpoints, an_active_address_is_a_destination) {
  auto const info = find_address({host, 7471});
  EXPECT_EQ(info->ai_family, GetParam());
  EXPECT_EQ(info->ai_qp_type, IBV_QPT_RC);
  EXPECT_EQ(info->ai_port_space, RDMA_PS_TCP);
  EXPECT_EQ(address(info->ai_dst_addr), address(host, 7471));
}

TEST_P(endpoints, a_passive_address_is_a_source) {
  auto const info = find_address({host, 7471}, {.ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_UDP});
  EXPECT_EQ(info->ai_qp_type, IBV_QPT_UD);
  EXPECT_EQ(info->ai_dst_len, 0);
  EXPECT_EQ(address(info->ai_src_addr), address(host, 7471));
}

TEST_P(endpoints, blocking_calls_make_a_connection_that_carries_data) {
  auto connecting = start_connecting();
  take_request();
  EXPECT_EQ(server->event->event, RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_NE(server->channel, listener->channel);
  ASSERT_EQ(rdma_accept(server.get(), nullptr), 0);
  ASSERT_EQ(connecting.get(), 0);
  EXPECT_EQ(server->event->event, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(client->event->event, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_TRUE(carries_data(client, server));
  server.reset();
  EXPECT_EQ(rdma_disconnect(client.get()), 0);
  EXPECT_EQ(client->event->event, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_P(endpoints, a_rejection_is_a_refused_connection_that_keeps_its_event) {
  auto connecting = start_connecting();
  take_request();
  ASSERT_EQ(rdma_reject(server.get(), "no", 3), 0);
  EXPECT_EQ(connecting.get(), ECONNREFUSED);
  EXPECT_STREQ(static_cast<char const *>(client->event->param.conn.private_data), "no");
}

TEST_P(endpoints, only_a_synchronous_listener_hands_out_requests) {
  rdma_cm_id *taken = nullptr;
  EXPECT_EQ(error_of(rdma_get_request(listen_on(server_events, host).get(), &taken)), EINVAL);
}

TEST_P(endpoints, an_endpoint_becomes_asynchronous_on_a_channel) {
  EXPECT_EQ(error_of(rdma_migrate_id(client.get(), nullptr)), EINVAL);
  ASSERT_EQ(rdma_migrate_id(client.get(), client_events.native.get()), 0);
  EXPECT_EQ(client->event, nullptr);
  listener.reset();
  ASSERT_EQ(rdma_connect(client.get(), nullptr), 0);
  EXPECT_EQ(client_events.expect(RDMA_CM_EVENT_REJECTED).id, client.get());
}

TEST(address_info, needs_something_to_go_on) {
  rdma_addrinfo *found = nullptr;
  EXPECT_EQ(error_of(rdma_getaddrinfo(nullptr, nullptr, nullptr, &found)), EINVAL);
}

TEST(address_info, passes_on_the_resolvers_error) {
  rdma_addrinfo const hints{.ai_flags = RAI_NUMERICHOST};
  rdma_addrinfo *found = nullptr;
  EXPECT_EQ(rdma_getaddrinfo("not a number", "7471", &hints, &found), EAI_NONAME);
}

TEST(address_info, copies_the_addresses_in_the_hints) {
  address where(loopback(AF_INET), 7471);
  rdma_addrinfo const hints{
      .ai_family = AF_INET, .ai_dst_len = sizeof where.v4, .ai_dst_addr = where.native()};
  rdma_addrinfo *found = nullptr;
  ASSERT_EQ(rdma_getaddrinfo(nullptr, nullptr, &hints, &found), 0);
  owned<rdma_addrinfo> const info(found);
  EXPECT_NE(info->ai_dst_addr, where.native());
  EXPECT_EQ(address(info->ai_dst_addr), where);
}

}  // namespace
}  // namespace cm
