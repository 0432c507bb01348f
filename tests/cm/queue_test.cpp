#include "cm/fixture.h"

namespace cm {
namespace {

void move_by_hand(id const &own, ibv_qp *qp, std::initializer_list<ibv_qp_state> states) {
  for (auto const state : states) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    must(rdma_init_qp_attr(own.get(), &attributes, &mask), "rdma_init_qp_attr");
    must(ibv_modify_qp(qp, &attributes, mask), "ibv_modify_qp");
  }
}

// A client that has a route and no QP, and a QP that librdmacm knows nothing of.
struct queues : two_sides {
  queues() {
    rdma_destroy_qp(client.get());
    wanted.send_cq = wanted.recv_cq = cq.get();
    qp = verbs::own(ibv_create_qp(pd.get(), &wanted));
  }

  bool writes_to(id const &target) const {
    verbs::buffer const from(pd.get());
    verbs::buffer const to(target->pd);
    auto local = from.local(0, 8);
    ibv_send_wr work{.sg_list = &local, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
    work.wr.rdma = {to.remote().addr, to.mr->rkey};
    ibv_send_wr *bad = nullptr;
    must(ibv_post_send(qp.get(), &work, &bad), "ibv_post_send");
    ibv_wc wc{};
    return verbs::eventually([&] { return ibv_poll_cq(cq.get(), 1, &wc) == 1; }) &&
           to.at(0, 8) == from.at(0, 8);
  }

  verbs::owned<ibv_pd> pd = verbs::own(ibv_alloc_pd(device()));
  verbs::owned<ibv_cq> cq = verbs::own(ibv_create_cq(device(), 8, nullptr, nullptr, 0));
  ibv_qp_init_attr wanted = small_qp();
  verbs::owned<ibv_qp> qp;
};
OVER_BOTH_FAMILIES(queues);

TEST_P(queues, a_client_can_move_its_own_qp_and_then_establish) {
  request({.qp_num = qp->qp_num});
  EXPECT_EQ(try_attributes(client, IBV_QPS_RTR), EINVAL);
  ASSERT_EQ(rdma_accept(server.get(), nullptr), 0);
  EXPECT_EQ(client_events.expect(RDMA_CM_EVENT_CONNECT_RESPONSE).param.conn.qp_num, server->qp->qp_num);
  move_by_hand(client, qp.get(), {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS});
  ASSERT_EQ(rdma_establish(client.get()), 0);
  server_events.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_TRUE(client_events.quiet());
  EXPECT_TRUE(writes_to(server));
}

TEST_P(queues, a_server_can_move_its_own_qp_before_it_accepts) {
  add_qp(client);
  request();
  rdma_destroy_qp(server.get());
  move_by_hand(server, qp.get(), {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS});
  accept({.qp_num = qp->qp_num});
  EXPECT_TRUE(writes_to(client));
}

TEST_P(queues, a_qp_that_is_assigned_to_the_id_is_moved_for_the_program) {
  client->qp = qp.get();
  request();
  accept();
  client->qp = nullptr;
  EXPECT_TRUE(writes_to(server));
}

TEST_P(queues, a_client_can_reject_the_response) {
  request({.qp_num = qp->qp_num});
  ASSERT_EQ(rdma_accept(server.get(), nullptr), 0);
  client_events.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
  ASSERT_EQ(rdma_reject(client.get(), pattern(3, 1).data(), 3), 0);
  EXPECT_EQ(server_events.expect(RDMA_CM_EVENT_REJECTED).data, padded(pattern(3, 1), 148));
}

TEST_P(queues, an_id_without_a_qp_needs_parameters_to_connect) {
  EXPECT_EQ(error_of(rdma_connect(client.get(), nullptr)), EINVAL);
}

TEST_P(queues, missing_cqs_are_made_and_go_with_the_qp) {
  auto partial = small_qp();
  partial.send_cq = cq.get();
  ASSERT_EQ(rdma_create_qp(client.get(), nullptr, &partial), 0);
  EXPECT_EQ(client->send_cq, nullptr);
  ASSERT_NE(client->recv_cq, nullptr);
  EXPECT_EQ(client->recv_cq, client->qp->recv_cq);
  EXPECT_EQ(client->recv_cq->channel, client->recv_cq_channel);
  EXPECT_EQ(client->recv_cq->cq_context, client.get());
  rdma_destroy_qp(client.get());
  EXPECT_EQ(client->qp, nullptr);
  EXPECT_EQ(client->recv_cq, nullptr);
}

TEST_P(queues, an_id_has_one_qp) {
  add_qp(client);
  EXPECT_EQ(error_of(rdma_create_qp(client.get(), nullptr, &wanted)), EINVAL);
}

TEST_P(queues, a_domain_of_another_context_is_refused) {
  verbs::device const other;
  EXPECT_EQ(error_of(rdma_create_qp(client.get(), other.pd.get(), &wanted)), EINVAL);
}

TEST_P(queues, a_failed_creation_leaves_no_cqs) {
  auto greedy = small_qp();
  greedy.cap.max_send_sge = 1 << 20;
  EXPECT_EQ(error_of(rdma_create_qp(client.get(), nullptr, &greedy)), EINVAL);
  EXPECT_EQ(client->send_cq, nullptr);
  EXPECT_EQ(client->recv_cq_channel, nullptr);
}

TEST_P(queues, the_extended_call_takes_its_domain_from_the_attributes) {
  ibv_qp_init_attr_ex extended{
      .cap = wanted.cap, .qp_type = IBV_QPT_RC, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd.get()};
  ASSERT_EQ(rdma_create_qp_ex(client.get(), &extended), 0);
  EXPECT_EQ(client->pd, pd.get());
  EXPECT_EQ(state_of(client), IBV_QPS_INIT);
  client.reset();
}

TEST_P(queues, an_extended_qp_connects_and_sends_through_its_builders) {
  ibv_qp_init_attr_ex asked{.cap = small_qp().cap,
                            .qp_type = IBV_QPT_RC,
                            .sq_sig_all = 1,
                            .comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                            .send_ops_flags = IBV_QP_EX_WITH_SEND};
  ASSERT_EQ(rdma_create_qp_ex(client.get(), &asked), 0);
  request();
  accept();
  constexpr std::uint32_t size = 64;
  verbs::buffer from(client->pd);
  verbs::buffer to(server->pd);
  ASSERT_EQ(rdma_post_recv(server.get(), nullptr, to.data(), size, to.mr.get()), 0);
  auto *const extended = ibv_qp_to_qp_ex(client->qp);
  ASSERT_NE(extended, nullptr);
  ibv_wr_start(extended);
  extended->wr_flags = 0;
  ibv_wr_send(extended);
  ibv_wr_set_sge(extended, from.mr->lkey, reinterpret_cast<std::uintptr_t>(from.data()), size);
  ASSERT_EQ(ibv_wr_complete(extended), 0);
  ibv_wc wc{};
  ASSERT_EQ(rdma_get_recv_comp(server.get(), &wc), 1);
  EXPECT_EQ(to.at(0, size), from.at(0, size));
}

TEST_P(queues, an_ids_srq_serves_its_qp_and_is_announced) {
  ibv_srq_init_attr shared{.attr = {.max_wr = 4, .max_sge = 1}};
  ASSERT_EQ(rdma_create_srq(client.get(), nullptr, &shared), 0);
  add_qp(client);
  EXPECT_EQ(client->qp->srq, client->srq);
  EXPECT_EQ(request().param.conn.srq, 1);
  accept();
  EXPECT_TRUE(carries_data(server, client));
}

}  // namespace
}  // namespace cm
