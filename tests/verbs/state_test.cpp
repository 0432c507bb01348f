#include "verbs/fixture.h"

namespace verbs {
namespace {

using states = two_ends;

TEST_F(states, a_qp_starts_in_reset_and_reports_each_step) {
  EXPECT_EQ(a.state(), IBV_QPS_RESET);
  for (auto step : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR, IBV_QPS_RESET}) {
    a.move(step);
    EXPECT_EQ(a.state(), step);
  }
}

TEST_F(states, a_query_returns_what_was_set) {
  a.attr.sq_psn = 11;
  a.attr.rq_psn = 22;
  a.connect(b.self);
  auto const fields = [](ibv_qp_attr const &x) {
    return std::tuple(x.path_mtu, x.dest_qp_num, x.sq_psn, x.rq_psn, x.timeout, x.retry_cnt, x.rnr_retry,
                      x.min_rnr_timer, x.max_rd_atomic, x.max_dest_rd_atomic, x.qp_access_flags, x.port_num);
  };
  EXPECT_EQ(fields(a.query(mask_for(IBV_QPS_INIT) | mask_for(IBV_QPS_RTR) | mask_for(IBV_QPS_RTS))),
            fields(a.attr));
}

TEST_F(states, each_step_needs_all_its_attributes) {
  for (auto step : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    auto const before = a.state();
    for (int bit = IBV_QP_STATE << 1; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
      if (!(mask_for(step) & bit)) continue;
      EXPECT_EQ(a.try_move(step, mask_for(step) & ~bit), EINVAL) << "to " << step << " without " << bit;
      ASSERT_EQ(a.state(), before);
    }
    a.move(step);
  }
}

TEST_F(states, each_step_refuses_the_attributes_of_another) {
  for (auto [step, extra] : {std::pair{IBV_QPS_INIT, IBV_QP_PATH_MTU},
                             {IBV_QPS_RTR, IBV_QP_SQ_PSN},
                             {IBV_QPS_RTS, IBV_QP_DEST_QPN},
                             {IBV_QPS_ERR, IBV_QP_TIMEOUT}}) {
    EXPECT_EQ(a.try_move(step, mask_for(step) | extra), EINVAL) << "to " << step;
    a.move(step);
  }
}

TEST_F(states, steps_cannot_be_skipped_or_undone) {
  for (auto [from, to] : {std::pair{IBV_QPS_RESET, IBV_QPS_RTR},
                          {IBV_QPS_RESET, IBV_QPS_RTS},
                          {IBV_QPS_INIT, IBV_QPS_RTS},
                          {IBV_QPS_RTR, IBV_QPS_INIT},
                          {IBV_QPS_RTR, IBV_QPS_RTR},
                          {IBV_QPS_RTS, IBV_QPS_RTR},
                          {IBV_QPS_RTS, IBV_QPS_INIT}}) {
    a.advance(from);
    EXPECT_EQ(a.try_move(to, mask_for(to)), EINVAL) << from << " to " << to;
    ASSERT_EQ(a.state(), from);
  }
}

TEST_F(states, only_a_reset_leaves_the_error_state) {
  a.advance(IBV_QPS_RTS);
  a.move(IBV_QPS_ERR);
  for (auto to : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) EXPECT_EQ(a.try_move(to, mask_for(to)), EINVAL);
  EXPECT_EQ(a.try_move(IBV_QPS_RESET, IBV_QP_STATE), 0);
}

TEST_F(states, a_port_that_does_not_exist_is_refused) {
  a.attr.port_num = 9;
  EXPECT_EQ(a.try_move(IBV_QPS_INIT, mask_for(IBV_QPS_INIT)), EINVAL);
}

TEST_F(states, more_outstanding_reads_than_the_limit_are_refused) {
  a.advance(IBV_QPS_RTR);
  a.attr.max_rd_atomic = static_cast<std::uint8_t>(nic.limits.max_qp_init_rd_atom + 1);
  EXPECT_EQ(a.try_move(IBV_QPS_RTS, mask_for(IBV_QPS_RTS)), EINVAL);
}

TEST_F(states, rights_can_be_withdrawn_from_a_live_qp) {
  join(a, b);
  b.attr.qp_access_flags = IBV_ACCESS_REMOTE_READ;
  ASSERT_EQ(b.try_move(IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS), 0);
  EXPECT_EQ(a.run(operation(IBV_WR_RDMA_WRITE)), IBV_WC_REM_INV_REQ_ERR);
  expect_untouched();
}

TEST_F(states, a_send_is_refused_before_rts) {
  for (auto state : {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR}) {
    a.advance(state);
    EXPECT_EQ(a.try_post({}), EINVAL) << "in " << state;
  }
}

TEST_F(states, a_receive_is_refused_in_reset) { EXPECT_EQ(a.try_receive(), EINVAL); }

TEST_F(states, a_receive_posted_in_init_is_filled_in_rtr) {
  b.advance(IBV_QPS_INIT);
  b.receive();
  b.aim(a.self);
  b.advance(IBV_QPS_RTR);
  a.connect(b.self);
  EXPECT_EQ(a.run({}), IBV_WC_SUCCESS);
  EXPECT_TRUE(completes(b.recv_cq));
}

TEST_F(states, a_reset_drops_requests_without_completing_them) {
  join(a, b);
  a.receive();
  a.post({});
  a.move(IBV_QPS_RESET);
  EXPECT_TRUE(quiet(a.recv_cq));
  EXPECT_TRUE(quiet(a.send_cq));
}

TEST_F(states, failed_qps_work_again_after_a_reset) {
  join(a, b);
  ASSERT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 8)}, b.memory.remote(16384)}),
            IBV_WC_REM_ACCESS_ERR);
  ASSERT_TRUE(b.reaches(IBV_QPS_ERR));
  a.move(IBV_QPS_RESET);
  b.move(IBV_QPS_RESET);
  join(a, b);
  b.receive({}, 4);
  EXPECT_EQ(a.run({}), IBV_WC_SUCCESS);
  EXPECT_TRUE(completes(b.recv_cq, IBV_WC_SUCCESS, 4));
}

using retries = two_ends;

TEST_F(retries, a_send_with_no_receive_fails_only_the_sender) {
  a.attr.rnr_retry = 2;
  join(a, b);
  EXPECT_EQ(a.run({}), IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_TRUE(a.reaches(IBV_QPS_ERR));
  EXPECT_EQ(b.state(), IBV_QPS_RTS);
}

TEST_F(retries, a_write_with_an_immediate_needs_a_receive) {
  a.attr.rnr_retry = 0;
  join(a, b);
  EXPECT_EQ(a.run(operation(IBV_WR_RDMA_WRITE_WITH_IMM)), IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_F(retries, seven_means_wait_for_a_receive_and_holds_back_later_requests) {
  join(a, b);
  a.post({.id = 1});
  a.post(operation(IBV_WR_RDMA_WRITE, 8, 2));
  EXPECT_TRUE(quiet(a.send_cq));
  expect_untouched();
  b.receive();
  EXPECT_TRUE(completes(b.recv_cq));
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_SUCCESS, 1));
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_SUCCESS, 2));
}

TEST_F(retries, the_responder_sets_the_wait_for_a_receive) {
  a.attr.rnr_retry = 2;
  b.attr.min_rnr_timer = 22;  // 20.48 ms
  join(a, b);
  auto const start = std::chrono::steady_clock::now();
  EXPECT_EQ(a.run({}), IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 30ms);
}

TEST_F(retries, a_request_waits_for_a_peer_that_is_late_to_rtr) {
  a.attr.timeout = 15;
  a.connect(b.self);
  a.post(operation(IBV_WR_RDMA_WRITE));
  EXPECT_TRUE(quiet(a.send_cq));
  b.connect(a.self);
  EXPECT_TRUE(completes(a.send_cq));
}

struct silent_peer : two_ends {
  silent_peer() { a.be_impatient(); }

  void expect_exhausted() {
    EXPECT_EQ(a.run(operation(IBV_WR_RDMA_WRITE)), IBV_WC_RETRY_EXC_ERR);
    EXPECT_TRUE(a.reaches(IBV_QPS_ERR));
    expect_untouched();
  }
};

TEST_F(silent_peer, that_was_destroyed_exhausts_the_retries) {
  join(a, b);
  b.qp.reset();
  expect_exhausted();
}

TEST_F(silent_peer, in_error_exhausts_the_retries) {
  join(a, b);
  b.move(IBV_QPS_ERR);
  expect_exhausted();
}

TEST_F(silent_peer, still_in_init_exhausts_the_retries) {
  a.connect(b.self);
  b.advance(IBV_QPS_INIT);
  expect_exhausted();
  EXPECT_EQ(b.state(), IBV_QPS_INIT);
}

TEST_F(silent_peer, is_not_noticed_by_an_idle_qp) {
  join(a, b);
  a.receive();
  b.qp.reset();
  EXPECT_TRUE(quiet(a.recv_cq));
  EXPECT_EQ(a.state(), IBV_QPS_RTS);
}

TEST_F(silent_peer, that_expects_an_earlier_psn_exhausts_the_retries) {
  a.attr.sq_psn = 100;
  join(a, b);
  expect_exhausted();
  EXPECT_EQ(b.state(), IBV_QPS_RTS);
}

using path = two_ends;

TEST_F(path, psns_wrap_at_24_bits) {
  a.attr.sq_psn = b.attr.rq_psn = 0xfffffe;
  join(a, b);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(a.run(operation(IBV_WR_RDMA_WRITE, 5000)), IBV_WC_SUCCESS);
}

TEST_F(path, with_two_mtus_carries_small_writes_and_fails_large_ones) {
  a.attr.path_mtu = IBV_MTU_4096;
  join(a, b);
  EXPECT_EQ(a.run(operation(IBV_WR_RDMA_WRITE, 1024)), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(operation(IBV_WR_RDMA_WRITE, 8192)), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(b.memory.untouched(0, 1024));
}

}  // namespace
}  // namespace verbs
