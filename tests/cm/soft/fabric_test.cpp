#include <endian.h>

#include <map>

#include "cm/fixture.h"
#include "support/process.h"
#include "support/soft_device.h"

// What the soft device can pretend of the fabric beneath a connection.
namespace cm {
namespace {

ibv_qp_attr attributes_of(id const &own) {
  ibv_qp_attr now{};
  ibv_qp_init_attr made{};
  must(ibv_query_qp(own->qp, &now, IBV_QP_AV | IBV_QP_PKEY_INDEX | IBV_QP_TIMEOUT, &made), "ibv_query_qp");
  return now;
}

struct two_ids {
  void connect() {
    resolve(client_events, client, local_address(listener));
    add_qp(client);
    must(rdma_connect(client.get(), nullptr), "rdma_connect");
    server = accept_next(server_events);
    client_events.expect(RDMA_CM_EVENT_ESTABLISHED);
  }

  channel server_events;
  channel client_events;
  id listener = listen_on(server_events, own_host(AF_INET));
  id client = client_events.make_id();
  id server;
};

TEST(Fabric, GivesAQueuePairTheIndexOfItsPartition) {
  support::child partitioned([](support::line &) {
    support::soft_control("partition", "0x8001");
    two_ids both;
    both.connect();
    EXPECT_EQ(be16toh(both.client->route.addr.addr.ibaddr.pkey), 0x8001);
    EXPECT_EQ(attributes_of(both.client).pkey_index, 1);
    EXPECT_EQ(attributes_of(both.server).pkey_index, 1);
    EXPECT_TRUE(carries_data(both.client, both.server));
  });
  EXPECT_TRUE(partitioned.passed());
}

TEST(Fabric, HonoursTheTypeOfServiceAndTheAckTimeout) {
  support::child on_roce([](support::line &) {
    support::soft_control("profile", "roce");
    two_ids both;
    for (auto [name, value] :
         std::map<int, std::uint8_t>{{RDMA_OPTION_ID_TOS, 104}, {RDMA_OPTION_ID_ACK_TIMEOUT, 19}})
      must(rdma_set_option(both.client.get(), RDMA_OPTION_ID, name, &value, 1), "rdma_set_option");
    both.connect();
    EXPECT_EQ(attributes_of(both.client).timeout, 19);
    EXPECT_EQ(attributes_of(both.client).ah_attr.grh.traffic_class, 104);
    EXPECT_EQ(attributes_of(both.server).ah_attr.grh.traffic_class, 104);
  });
  EXPECT_TRUE(on_roce.passed());
}

TEST(Fabric, RejectsARequestAsStaleWhileThatFaultLasts) {
  two_ids both;
  {
    support::soft_fault const stale("stale-connection");
    auto const refused = request_to(both.client_events, local_address(both.listener));
    EXPECT_EQ(both.client_events.expect(RDMA_CM_EVENT_REJECTED).status, 10);
  }
  both.connect();
  EXPECT_TRUE(carries_data(both.client, both.server));
}

}  // namespace
}  // namespace cm
