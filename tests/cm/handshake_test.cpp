#include "cm/fixture.h"

namespace cm {
namespace {

using handshake = two_sides;
OVER_BOTH_FAMILIES(handshake);

TEST_P(handshake, leaves_both_qps_ready_to_carry_data) {
  EXPECT_EQ(state_of(client), IBV_QPS_INIT);
  request();
  accept();
  EXPECT_TRUE(carries_data(client, server));
  EXPECT_TRUE(carries_data(server, client));
}

TEST_P(handshake, a_request_brings_a_new_id_that_mirrors_the_client) {
  listener->context = this;
  auto const arrived = request();
  EXPECT_EQ(arrived.listen_id, listener.get());
  EXPECT_EQ(arrived.param.conn.qp_num, client->qp->qp_num);
  EXPECT_EQ(server->context, this);
  EXPECT_EQ(server->channel, listener->channel);
  EXPECT_EQ(server->verbs, device());
  EXPECT_EQ(local_address(server), peer_address(client));
  EXPECT_EQ(peer_address(server), local_address(client));
}

TEST_P(handshake, the_server_is_established_only_after_the_client_reads_the_reply) {
  request();
  ASSERT_EQ(rdma_accept(server.get(), nullptr), 0);
  EXPECT_EQ(state_of(server), IBV_QPS_RTS);
  ASSERT_TRUE(readable(client_events.native->fd));
  EXPECT_TRUE(server_events.quiet());
  EXPECT_EQ(state_of(client), IBV_QPS_INIT);
  client_events.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(server_events.expect(RDMA_CM_EVENT_ESTABLISHED).data, bytes());
}

TEST_P(handshake, private_data_arrives_padded_with_zeros) {
  EXPECT_EQ(request(carrying(pattern(5, 1))).data, padded(pattern(5, 1), 56));
  EXPECT_EQ(accept(carrying(pattern(9, 2))).data, padded(pattern(9, 2), 196));
}

TEST_P(handshake, a_request_with_too_much_data_fails_and_can_be_made_again) {
  auto const data = pattern(57, 1);
  auto asked = carrying(data);
  EXPECT_EQ(error_of(rdma_connect(client.get(), &asked)), EINVAL);
  EXPECT_EQ(request(carrying(pattern(56, 1))).data, pattern(56, 1));
  EXPECT_EQ(accept(carrying(pattern(196, 2))).data, pattern(196, 2));
}

TEST_P(handshake, accepting_with_too_much_data_rejects_the_client) {
  request();
  auto const data = pattern(197, 1);
  auto granted = carrying(data);
  EXPECT_EQ(error_of(rdma_accept(server.get(), &granted)), EINVAL);
  EXPECT_EQ(state_of(server), IBV_QPS_ERR);
  EXPECT_EQ(client_events.expect(RDMA_CM_EVENT_REJECTED).status, rejected_by_program);
}

TEST_P(handshake, each_side_sees_the_others_depths_from_its_own_view) {
  auto const asked = request({.responder_resources = 3, .initiator_depth = 5}).param.conn;
  EXPECT_EQ(asked.responder_resources, 5);
  EXPECT_EQ(asked.initiator_depth, 3);
  auto const granted = accept({.responder_resources = 4, .initiator_depth = 2}).param.conn;
  EXPECT_EQ(granted.responder_resources, 2);
  EXPECT_EQ(granted.initiator_depth, 4);
  EXPECT_EQ(attributes_of(client->qp).max_rd_atomic, 4);
  EXPECT_EQ(attributes_of(client->qp).max_dest_rd_atomic, 2);
  EXPECT_EQ(attributes_of(server->qp).max_rd_atomic, 2);
  EXPECT_EQ(attributes_of(server->qp).max_dest_rd_atomic, 4);
}

TEST_P(handshake, a_depth_beyond_the_devices_is_refused) {
  rdma_conn_param asked{.responder_resources = RDMA_MAX_RESP_RES - 1};
  EXPECT_EQ(error_of(rdma_connect(client.get(), &asked)), EINVAL);
  request();
  rdma_conn_param granted{.initiator_depth = RDMA_MAX_INIT_DEPTH - 1};
  EXPECT_EQ(error_of(rdma_accept(server.get(), &granted)), EINVAL);
}

TEST_P(handshake, the_maximum_depth_means_the_devices) {
  ibv_device_attr limits{};
  ASSERT_EQ(ibv_query_device(device(), &limits), 0);
  auto const asked =
      request({.responder_resources = RDMA_MAX_RESP_RES, .initiator_depth = RDMA_MAX_INIT_DEPTH});
  EXPECT_EQ(asked.param.conn.initiator_depth, limits.max_qp_rd_atom);
  EXPECT_EQ(asked.param.conn.responder_resources, limits.max_qp_init_rd_atom);
}

TEST_P(handshake, a_side_without_responder_resources_allows_no_reads) {
  request({.initiator_depth = 1});
  accept({.responder_resources = 1});
  EXPECT_EQ(attributes_of(client->qp).qp_access_flags, IBV_ACCESS_REMOTE_WRITE);
  EXPECT_EQ(attributes_of(server->qp).qp_access_flags & verbs::remote_access, verbs::remote_access);
}

TEST_P(handshake, oversized_retry_counts_are_clamped) {
  auto const asked = request({.retry_count = 9, .rnr_retry_count = 200}).param.conn;
  EXPECT_EQ(asked.retry_count, 7);
  EXPECT_EQ(asked.rnr_retry_count, 7);
  EXPECT_EQ(accept({.rnr_retry_count = 8}).param.conn.rnr_retry_count, 7);
}

TEST_P(handshake, the_client_sets_both_retry_counts_and_each_side_the_others_rnr_count) {
  request({.retry_count = 3, .rnr_retry_count = 4});
  accept({.retry_count = 5, .rnr_retry_count = 6});
  EXPECT_EQ(attributes_of(client->qp).retry_cnt, 3);
  EXPECT_EQ(attributes_of(server->qp).retry_cnt, 3);
  EXPECT_EQ(attributes_of(client->qp).rnr_retry, 6);
  EXPECT_EQ(attributes_of(server->qp).rnr_retry, 4);
  EXPECT_EQ(attributes_of(server->qp).min_rnr_timer, 0);
}

TEST_P(handshake, the_ack_timeout_option_reaches_the_qp) {
  ASSERT_EQ(try_option(client, RDMA_OPTION_ID_ACK_TIMEOUT, std::uint8_t{12}), 0);
  request();
  accept();
  EXPECT_EQ(attributes_of(client->qp).timeout, 12);
}

TEST_P(handshake, the_path_uses_the_lid_or_the_roce_v2_gid_of_the_address) {
  request();
  accept();
  auto const path = attributes_of(server->qp).ah_attr;
  if (device_port().link_layer == IBV_LINK_LAYER_ETHERNET) {
    ibv_gid_entry source{};
    ASSERT_EQ(ibv_query_gid_ex(device(), verbs::port, path.grh.sgid_index, &source, 0), 0);
    EXPECT_EQ(source.gid_type, IBV_GID_TYPE_ROCE_V2);
    EXPECT_EQ(host_in(source.gid), host);
    EXPECT_EQ(host_in(path.grh.dgid), host);
  } else {
    EXPECT_EQ(path.dlid, device_port().lid);
  }
}

TEST_P(handshake, a_port_without_a_listener_rejects) {
  listener.reset();
  ASSERT_EQ(rdma_connect(client.get(), nullptr), 0);
  EXPECT_EQ(client_events.expect(RDMA_CM_EVENT_REJECTED).status, nobody_listens);
  EXPECT_EQ(error_of(rdma_connect(client.get(), nullptr)), EINVAL);
}

TEST_P(handshake, a_rejection_carries_its_data_and_fails_the_clients_qp) {
  request();
  EXPECT_EQ(error_of(rdma_reject(server.get(), pattern(149, 1).data(), 149)), EINVAL);
  ASSERT_EQ(rdma_reject(server.get(), pattern(7, 1).data(), 7), 0);
  auto const arrived = client_events.expect(RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(arrived.status, rejected_by_program);
  EXPECT_EQ(arrived.data, padded(pattern(7, 1), 148));
  EXPECT_EQ(state_of(client), IBV_QPS_ERR);
  EXPECT_TRUE(server_events.quiet());
}

TEST_P(handshake, destroying_a_requests_id_rejects_it) {
  request();
  server.reset();
  EXPECT_EQ(client_events.expect(RDMA_CM_EVENT_REJECTED).status, rejected_by_program);
}

TEST_P(handshake, destroying_a_listener_rejects_its_unread_requests) {
  ASSERT_EQ(rdma_connect(client.get(), nullptr), 0);
  ASSERT_TRUE(readable(server_events.native->fd));
  listener.reset();
  EXPECT_EQ(client_events.expect(RDMA_CM_EVENT_REJECTED).status, rejected_by_program);
  EXPECT_TRUE(server_events.quiet());
}

TEST_P(handshake, a_client_that_gives_up_causes_no_event_and_cannot_be_accepted) {
  request();
  client.reset();
  ASSERT_TRUE(is_withdrawn(server));
  EXPECT_TRUE(server_events.quiet());
  EXPECT_EQ(error_of(rdma_accept(server.get(), nullptr)), EINVAL);
}

TEST_P(handshake, a_client_that_leaves_the_reply_unread_rejects_the_server) {
  request();
  ASSERT_EQ(rdma_accept(server.get(), nullptr), 0);
  ASSERT_TRUE(readable(client_events.native->fd));
  client.reset();
  EXPECT_EQ(server_events.expect(RDMA_CM_EVENT_REJECTED).status, rejected_by_program);
  EXPECT_EQ(state_of(server), IBV_QPS_ERR);
}

TEST_P(handshake, a_qp_that_cannot_move_is_a_connect_error) {
  request();
  ibv_qp_attr failed{.qp_state = IBV_QPS_ERR};
  ASSERT_EQ(ibv_modify_qp(client->qp, &failed, IBV_QP_STATE), 0);
  ASSERT_EQ(rdma_accept(server.get(), nullptr), 0);
  EXPECT_NE(client_events.expect(RDMA_CM_EVENT_CONNECT_ERROR).status, 0);
  EXPECT_TRUE(server_events.quiet());
}

TEST_P(handshake, notify_establishes_a_server_that_still_waits) {
  request();
  EXPECT_EQ(error_of(rdma_notify(server.get(), IBV_EVENT_COMM_EST)), EINVAL);
  ASSERT_EQ(rdma_accept(server.get(), nullptr), 0);
  ASSERT_EQ(rdma_notify(server.get(), IBV_EVENT_COMM_EST), 0);
  server_events.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(error_of(rdma_notify(server.get(), IBV_EVENT_COMM_EST)), EISCONN);
  client_events.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_TRUE(server_events.quiet());
}

struct ending : two_sides {
  ending() {
    request();
    accept();
  }
};
OVER_BOTH_FAMILIES(ending);

TEST_P(ending, an_established_connection_cannot_be_rejected) {
  EXPECT_EQ(error_of(rdma_reject(server.get(), nullptr, 0)), EINVAL);
  EXPECT_TRUE(carries_data(client, server));
}

TEST_P(ending, disconnecting_fails_the_own_qp_and_not_the_peers) {
  ASSERT_EQ(rdma_disconnect(client.get()), 0);
  EXPECT_EQ(state_of(client), IBV_QPS_ERR);
  EXPECT_EQ(server_events.expect(RDMA_CM_EVENT_DISCONNECTED).status, 0);
  EXPECT_EQ(state_of(server), IBV_QPS_RTS);
}

TEST_P(ending, the_first_to_disconnect_hears_only_when_the_peer_does_too_and_both_leave_time_wait) {
  ASSERT_EQ(rdma_disconnect(server.get()), 0);
  client_events.expect(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_TRUE(server_events.quiet());
  ASSERT_EQ(rdma_disconnect(client.get()), 0);
  EXPECT_EQ(server_events.expect(RDMA_CM_EVENT_DISCONNECTED).status, 0);
  server_events.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
  client_events.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

TEST_P(ending, destroying_an_id_answers_a_disconnect) {
  ASSERT_EQ(rdma_disconnect(client.get()), 0);
  server_events.expect(RDMA_CM_EVENT_DISCONNECTED);
  server.reset();
  EXPECT_EQ(client_events.expect(RDMA_CM_EVENT_DISCONNECTED).status, 0);
}

TEST_P(ending, destroying_an_id_disconnects_it) {
  client.reset();
  EXPECT_EQ(server_events.expect(RDMA_CM_EVENT_DISCONNECTED).status, 0);
  EXPECT_EQ(rdma_disconnect(server.get()), 0);
}

TEST_P(ending, both_may_disconnect_at_once_and_again) {
  for (auto const *side : {&client, &server, &client, &server}) EXPECT_EQ(rdma_disconnect(side->get()), 0);
  EXPECT_EQ(client_events.expect(RDMA_CM_EVENT_DISCONNECTED).status, 0);
  EXPECT_EQ(server_events.expect(RDMA_CM_EVENT_DISCONNECTED).status, 0);
}

TEST_P(ending, an_id_that_never_connected_cannot_disconnect) {
  EXPECT_EQ(error_of(rdma_disconnect(aim_at(client_events, local_address(listener)).get())), EINVAL);
}

}  // namespace
}  // namespace cm
