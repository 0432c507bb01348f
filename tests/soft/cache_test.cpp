// A connection that has carried a request takes a shorter way through the device. It must refuse the same.

#include "verbs/area.h"

namespace verbs {
namespace {

struct busy_connection : connected, testing::WithParamInterface<ibv_wr_opcode> {
  busy_connection() {
    EXPECT_EQ(run(), IBV_WC_SUCCESS);
    EXPECT_EQ(run(), IBV_WC_SUCCESS);
    for (int count = 0; takes_receive() && count < 2; ++count) EXPECT_TRUE(completes(b.recv_cq));
    before = contents();
    a.memory.word() = 0x1234;
  }

  static bool is_send() { return GetParam() == IBV_WR_SEND; }
  static bool takes_receive() { return is_send() || GetParam() == IBV_WR_RDMA_WRITE_WITH_IMM; }
  bytes contents() const { return {far.view.begin(), far.view.end()}; }

  // The remote side is also what a send is received into.
  ibv_wc_status run() {
    if (takes_receive()) b.receive({{work.remote.addr, room, work.remote.lkey}});
    return a.run(work);
  }
  void expect_refused(ibv_wc_status status) {
    EXPECT_EQ(run(), status);
    EXPECT_EQ(contents(), before);
    EXPECT_EQ(a.memory.word(), 0x1234);
  }
  void expect_bad_key() { expect_refused(is_send() ? IBV_WC_REM_OP_ERR : IBV_WC_REM_ACCESS_ERR); }

  area far{"memfd"};
  std::optional<region> target{std::in_place, nic.pd.get(), far.view.first(64)};
  request work{GetParam(), {a.memory.local(0, 8)}, target->remote()};
  std::uint32_t room = 8;
  bytes before;
};
INSTANTIATE_TEST_SUITE_P(each, busy_connection,
                         testing::Values(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND,
                                         IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP,
                                         IBV_WR_ATOMIC_FETCH_AND_ADD));

TEST_P(busy_connection, refuses_a_key_that_has_been_deregistered) {
  target.reset();
  expect_bad_key();
}

TEST_P(busy_connection, refuses_a_range_that_registering_again_took_away) {
  ASSERT_EQ(
      ibv_rereg_mr(target->mr.get(), IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, far.view.data() + 8, 64, 0),
      0);
  expect_bad_key();
}

TEST_P(busy_connection, refuses_the_key_0) {
  work.remote.lkey = 0;
  expect_bad_key();
}

TEST_P(busy_connection, refuses_a_range_past_the_region) {
  work.remote.addr += 64;
  expect_bad_key();
}

TEST_P(busy_connection, refuses_a_region_without_the_right) {
  region const bare(nic.pd.get(), far.view, 0);
  work.remote = bare.remote();
  expect_bad_key();
}

TEST_P(busy_connection, refuses_a_region_of_another_pd) {
  auto const pd = own(ibv_alloc_pd(nic.context.get()));
  region const foreign(pd.get(), far.view);
  work.remote = foreign.remote();
  expect_bad_key();
}

TEST_P(busy_connection, refuses_a_wrong_local_key) {
  work.local.front().lkey ^= 1;
  expect_refused(IBV_WC_LOC_PROT_ERR);
}

TEST_P(busy_connection, refuses_what_the_target_no_longer_takes) {
  b.attr.qp_access_flags = 0;
  ASSERT_EQ(b.try_move(IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS), 0);
  room = 7;
  expect_refused(IBV_WC_REM_INV_REQ_ERR);
}

TEST_P(busy_connection, does_not_reach_a_target_that_was_connected_anew) {
  a.move(IBV_QPS_SQD);
  a.be_impatient();
  ASSERT_EQ(a.try_move(IBV_QPS_SQD, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT), 0);
  ASSERT_EQ(a.try_move(IBV_QPS_RTS, IBV_QP_STATE), 0);
  endpoint other(nic);
  b.move(IBV_QPS_RESET);
  join(b, other);
  expect_refused(IBV_WC_RETRY_EXC_ERR);
}

TEST_P(busy_connection, flushes_after_its_own_failure) {
  a.move(IBV_QPS_ERR);
  expect_refused(IBV_WC_WR_FLUSH_ERR);
}

TEST_P(busy_connection, keeps_both_sequence_numbers) {
  EXPECT_EQ(run(), IBV_WC_SUCCESS);
  EXPECT_EQ(a.query(IBV_QP_SQ_PSN).sq_psn, 3);
  EXPECT_EQ(b.query(IBV_QP_RQ_PSN).rq_psn, 3);
}

TEST_F(connected, short_requests_move_their_bytes_and_no_others) {
  for (auto const opcode : {IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_RDMA_READ}) {
    for (std::uint32_t length = 1; length <= 70; ++length) {
      buffer const near(nic.pd.get(), full_access, 128);
      buffer const far(nic.pd.get(), full_access, 128);
      auto const offset = length % 9;
      if (opcode == IBV_WR_SEND) b.receive({far.local(offset, 100)});
      ASSERT_EQ(a.run({opcode, {near.local(3, length)}, far.remote(offset)}), IBV_WC_SUCCESS);
      ASSERT_TRUE(opcode != IBV_WR_SEND || next(b.recv_cq).byte_len == length);
      EXPECT_EQ(near.at(3, length), far.at(offset, length));
      EXPECT_TRUE(opcode == IBV_WR_RDMA_READ ? near.untouched(3, length) && far.untouched()
                                             : far.untouched(offset, length) && near.untouched());
    }
  }
}

}  // namespace
}  // namespace verbs
