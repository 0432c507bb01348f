#include "cm/fixture.h"

namespace cm {
namespace {

// InfiniBand's statuses for a lookup.
constexpr int no_such_service = 1;
constexpr int lookup_rejected = 2;

struct lookup : two_sides {
  lookup() : two_sides(RDMA_PS_UDP) {}
};
OVER_BOTH_FAMILIES(lookup);

TEST_P(lookup, a_datagram_qp_is_ready_at_once) { EXPECT_EQ(state_of(client), IBV_QPS_RTS); }

TEST_P(lookup, gives_the_client_all_that_it_needs_to_send) {
  constexpr std::size_t header = sizeof(ibv_grh);
  constexpr std::size_t size = 32;
  request();
  auto found = accept().param.ud;
  EXPECT_EQ(found.qkey, RDMA_UDP_QKEY);
  EXPECT_TRUE(server_events.quiet());
  auto const handle = verbs::own(ibv_create_ah(client->pd, &found.ah_attr));
  verbs::buffer from(client->pd);
  verbs::buffer to(server->pd);
  ASSERT_EQ(rdma_post_recv(server.get(), nullptr, to.data(), header + size, to.mr.get()), 0);
  ASSERT_EQ(rdma_post_ud_send(client.get(), nullptr, from.data(), size, from.mr.get(), 0, handle.get(),
                              found.qp_num),
            0);
  ibv_wc wc{};
  ASSERT_EQ(rdma_get_send_comp(client.get(), &wc), 1);
  ASSERT_EQ(rdma_get_recv_comp(server.get(), &wc), 1);
  EXPECT_EQ(to.at(header, size), from.at(0, size));
}

TEST_P(lookup, private_data_has_limits_of_its_own) {
  auto const data = pattern(181, 1);
  auto asked = carrying(data);
  EXPECT_EQ(error_of(rdma_connect(client.get(), &asked)), EINVAL);
  EXPECT_EQ(request(carrying(pattern(179, 1))).data, padded(pattern(179, 1), 180));
  EXPECT_EQ(accept(carrying(pattern(135, 2))).data, padded(pattern(135, 2), 136));
}

TEST_P(lookup, a_port_without_a_listener_is_unreachable) {
  listener.reset();
  ASSERT_EQ(rdma_connect(client.get(), nullptr), 0);
  EXPECT_EQ(client_events.expect(RDMA_CM_EVENT_UNREACHABLE).status, no_such_service);
}

TEST_P(lookup, a_rejection_is_unreachable_with_the_data) {
  request();
  ASSERT_EQ(rdma_reject(server.get(), pattern(4, 1).data(), 4), 0);
  auto const arrived = client_events.expect(RDMA_CM_EVENT_UNREACHABLE);
  EXPECT_EQ(arrived.status, lookup_rejected);
  EXPECT_EQ(arrived.data, padded(pattern(4, 1), 136));
}

TEST_P(lookup, destroying_the_requests_id_rejects_it) {
  request();
  server.reset();
  EXPECT_EQ(client_events.expect(RDMA_CM_EVENT_UNREACHABLE).status, lookup_rejected);
}

TEST_P(lookup, the_server_never_hears_that_the_client_left) {
  request();
  client.reset();
  EXPECT_TRUE(server_events.quiet());
  EXPECT_EQ(rdma_accept(server.get(), nullptr), 0);
}

}  // namespace
}  // namespace cm
