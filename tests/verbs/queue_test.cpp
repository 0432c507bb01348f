#include <bit>

#include "verbs/differences.h"
#include "verbs/fixture.h"

namespace verbs {
namespace {

using flush = connected;

TEST_F(flush, ends_every_request_in_order_even_unsignalled_ones) {
  for (unsigned i = 0; i < 4; ++i) {
    a.receive({a.memory.local(0, 8)}, i);
    a.post({.id = i, .flags = i % 2 ? 0U : unsigned{IBV_SEND_SIGNALED}});
  }
  a.move(IBV_QPS_ERR);
  for (unsigned i = 0; i < 4; ++i) {
    EXPECT_TRUE(completes(a.send_cq, IBV_WC_WR_FLUSH_ERR, i));
    EXPECT_TRUE(completes(a.recv_cq, IBV_WC_WR_FLUSH_ERR, i));
  }
  EXPECT_TRUE(quiet(a.send_cq));
  EXPECT_EQ(b.state(), IBV_QPS_RTS);
}

TEST_F(flush, follows_the_request_that_failed) {
  a.receive({}, 9);
  request const wrong{IBV_WR_RDMA_WRITE, {a.memory.local(0, 8)}, b.memory.remote(16384), 2, 0};
  ASSERT_EQ(post_chain(a, {{.opcode = IBV_WR_RDMA_WRITE, .id = 1}, wrong, operation(IBV_WR_RDMA_WRITE, 8, 3)})
                .first,
            0);
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_SUCCESS, 1));
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_REM_ACCESS_ERR, 2));
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_WR_FLUSH_ERR, 3));
  EXPECT_TRUE(completes(a.recv_cq, IBV_WC_WR_FLUSH_ERR, 9));
  expect_untouched();
}

TEST_F(flush, ends_a_send_posted_in_the_error_state) {
  a.move(IBV_QPS_ERR);
  a.post(operation(IBV_WR_RDMA_WRITE, 8, 1));
  ibv_wc const wc = next(a.send_cq);
  EXPECT_EQ(std::tuple(wc.status, wc.wr_id, wc.qp_num), std::tuple(IBV_WC_WR_FLUSH_ERR, 1U, a.self.qpn));
  expect_untouched();
}

TEST_F(flush, ends_a_receive_posted_in_the_error_state) {
  a.receive();
  a.move(IBV_QPS_ERR);
  ASSERT_TRUE(completes(a.recv_cq, IBV_WC_WR_FLUSH_ERR));
  ASSERT_TRUE(quiet(a.recv_cq));
  a.receive({}, 1);
  if (differs::flushes_late_receive.on(nic))
    EXPECT_TRUE(completes(a.recv_cq, IBV_WC_WR_FLUSH_ERR, 1));
  else
    EXPECT_TRUE(quiet(a.recv_cq));
}

struct slots : connected {
  std::size_t room_in(std::size_t granted) const {
    return differs::reports_whole_queue.on(nic) ? granted : std::bit_ceil(granted + 1) - 1;
  }
};

TEST_F(slots, only_signalled_requests_complete) {
  a.post({.opcode = IBV_WR_RDMA_WRITE, .id = 1, .flags = 0});
  a.post({.opcode = IBV_WR_RDMA_WRITE, .id = 2});
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_SUCCESS, 2));
  EXPECT_TRUE(quiet(a.send_cq));
}

TEST_F(slots, a_qp_can_signal_every_request) {
  endpoint c(nic, {.signal_all = true});
  c.connect(c.self);
  EXPECT_EQ(c.run({.opcode = IBV_WR_RDMA_WRITE, .flags = 0}), IBV_WC_SUCCESS);
}

TEST_F(slots, one_polled_completion_frees_all_before_it) {
  std::vector<request> full(a.granted.max_send_wr, {.opcode = IBV_WR_RDMA_WRITE, .flags = 0});
  full.back().flags = IBV_SEND_SIGNALED;
  for (int round = 0; round < 3; ++round) {
    ASSERT_EQ(post_chain(a, full).first, 0);
    ASSERT_TRUE(completes(a.send_cq));
  }
}

TEST_F(slots, finished_requests_keep_theirs_until_a_poll) {
  for (unsigned i = 0; i < a.granted.max_send_wr; ++i) {
    b.receive();
    a.post({.flags = 0});
    ASSERT_TRUE(completes(b.recv_cq));
  }
  EXPECT_EQ(a.try_post({}), differs::slots_wait_for_a_poll.on(nic) ? ENOMEM : 0);
}

TEST_F(slots, a_chain_is_accepted_as_far_as_it_fits) {
  std::size_t const depth = room_in(a.granted.max_send_wr);
  EXPECT_EQ(post_chain(a, std::vector<request>(depth + 2)), std::pair(ENOMEM, depth));
  a.move(IBV_QPS_ERR);
  for (std::size_t i = 0; i < depth; ++i) ASSERT_TRUE(completes(a.send_cq, IBV_WC_WR_FLUSH_ERR));
  EXPECT_TRUE(quiet(a.send_cq));
}

TEST_F(slots, a_chain_stops_at_a_request_with_too_many_entries) {
  request const wide{.local = std::vector(a.granted.max_send_sge + 1, a.memory.local(0, 1))};
  EXPECT_EQ(post_chain(a, {operation(IBV_WR_RDMA_WRITE, 8, 1), wide, operation(IBV_WR_RDMA_WRITE)}),
            std::pair(differs::oversized_request.on(nic), std::size_t{1}));
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_SUCCESS, 1));
  EXPECT_TRUE(quiet(a.send_cq));
  EXPECT_EQ(a.state(), IBV_QPS_RTS);
}

TEST_F(slots, too_much_inline_data_is_refused) {
  EXPECT_EQ(
      a.try_post({.local = {a.memory.local(0, a.granted.max_inline_data + 1)}, .flags = IBV_SEND_INLINE}),
      differs::oversized_request.on(nic));
}

TEST_F(slots, a_receive_chain_is_accepted_as_far_as_it_fits) {
  std::vector<ibv_recv_wr> chain(room_in(b.granted.max_recv_wr) + 1);
  for (std::size_t i = 1; i < chain.size(); ++i) chain[i - 1].next = &chain[i];
  ibv_recv_wr *bad = nullptr;
  EXPECT_EQ(ibv_post_recv(b.qp.get(), chain.data(), &bad), ENOMEM);
  EXPECT_EQ(bad, &chain.back());
}

TEST_F(slots, a_receive_with_too_many_entries_is_refused) {
  EXPECT_EQ(b.try_receive(std::vector(b.granted.max_recv_sge + 1, b.memory.local(0, 1))), EINVAL);
}

struct shared_receives : two_ends {
  shared_receives() {
    join(a, first);
    join(b, second);
  }

  int supply(std::uint64_t id) const {
    ibv_sge into = pool.local(id * 8, 8);
    ibv_recv_wr wr{id, nullptr, &into, 1};
    ibv_recv_wr *bad = nullptr;
    return ibv_post_srq_recv(srq.get(), &wr, &bad);
  }
  int set_limit(std::uint32_t limit) const {
    ibv_srq_attr attr{.srq_limit = limit};
    return ibv_modify_srq(srq.get(), &attr, IBV_SRQ_LIMIT);
  }
  ibv_srq_attr query() const {
    ibv_srq_attr attr{};
    must(ibv_query_srq(srq.get(), &attr), "ibv_query_srq");
    return attr;
  }

  buffer pool{nic.pd.get()};
  ibv_srq_init_attr init{nullptr, {8, 1, 0}};
  owned<ibv_srq> srq = own(ibv_create_srq(nic.pd.get(), &init));
  endpoint first{nic, {.srq = srq.get()}};
  endpoint second{nic, {.srq = srq.get()}};
};

TEST_F(shared_receives, go_in_order_to_whichever_qp_is_sent_to) {
  for (unsigned id : {0U, 1U}) ASSERT_EQ(supply(id), 0);
  ASSERT_EQ(b.run({.local = {b.memory.local(0, 8)}}), IBV_WC_SUCCESS);
  ASSERT_EQ(a.run({.local = {a.memory.local(0, 8)}}), IBV_WC_SUCCESS);
  EXPECT_TRUE(completes(second.recv_cq, IBV_WC_SUCCESS, 0));
  ibv_wc const got = next(first.recv_cq);
  EXPECT_EQ(std::tuple(got.wr_id, got.qp_num), std::tuple(1U, first.self.qpn));
  EXPECT_EQ(pool.at(0, 8), b.memory.at(0, 8));
  EXPECT_EQ(pool.at(8, 8), a.memory.at(0, 8));
}

TEST_F(shared_receives, are_waited_for) {
  a.post({});
  EXPECT_TRUE(quiet(a.send_cq));
  ASSERT_EQ(supply(0), 0);
  EXPECT_TRUE(completes(a.send_cq));
}

TEST_F(shared_receives, fill_the_granted_depth_and_no_more) {
  for (unsigned i = 0; i < query().max_wr; ++i) ASSERT_EQ(supply(i), 0);
  EXPECT_EQ(supply(0), ENOMEM);
}

TEST_F(shared_receives, cannot_be_posted_through_a_qp) {
  EXPECT_EQ(first.try_receive({pool.local(0, 8)}), EINVAL);
}

TEST_F(shared_receives, outlive_a_failing_qp) {
  ASSERT_EQ(supply(3), 0);
  first.move(IBV_QPS_ERR);
  EXPECT_TRUE(quiet(first.recv_cq));
  ASSERT_EQ(b.run({}), IBV_WC_SUCCESS);
  EXPECT_TRUE(completes(second.recv_cq, IBV_WC_SUCCESS, 3));
}

TEST_F(shared_receives, a_failing_qp_reports_its_last_one) {
  first.move(IBV_QPS_ERR);
  bool const expected = differs::reports_last_wqe.on(nic);
  auto const event = nic.event(IBV_EVENT_QP_LAST_WQE_REACHED, wait_for(expected));
  EXPECT_EQ(event ? event->element.qp : nullptr, expected ? first.qp.get() : nullptr);
}

TEST_F(shared_receives, falling_below_the_limit_raises_one_event) {
  for (unsigned i = 0; i < 4; ++i) ASSERT_EQ(supply(i), 0);
  ASSERT_EQ(set_limit(3), 0);
  ASSERT_EQ(a.run({}), IBV_WC_SUCCESS);
  EXPECT_FALSE(nic.event(IBV_EVENT_SRQ_LIMIT_REACHED, moment));
  EXPECT_EQ(query().srq_limit, 3U);
  ASSERT_EQ(a.run({}), IBV_WC_SUCCESS);
  auto const event = nic.event(IBV_EVENT_SRQ_LIMIT_REACHED);
  ASSERT_TRUE(event);
  EXPECT_EQ(event->element.srq, srq.get());
  EXPECT_EQ(query().srq_limit, 0U);
  ASSERT_EQ(a.run({}), IBV_WC_SUCCESS);
  EXPECT_FALSE(nic.event(IBV_EVENT_SRQ_LIMIT_REACHED, moment));
}

TEST_F(shared_receives, a_limit_past_the_depth_is_refused) { EXPECT_EQ(set_limit(1000), EINVAL); }

TEST_F(shared_receives, stay_while_a_qp_uses_them) { EXPECT_EQ(ibv_destroy_srq(srq.get()), EBUSY); }

}  // namespace
}  // namespace verbs
