// Unreliable-connected QPs, draining, fences, and a CQ that takes both directions.

#include "verbs/fixture.h"

namespace verbs {
namespace {

struct unreliable : testing::Test {
  unreliable() { join(a, b); }

  device nic;
  endpoint a{nic, {.type = IBV_QPT_UC}};
  endpoint b{nic, {.type = IBV_QPT_UC}};
};

TEST_F(unreliable, qps_carry_writes_and_sends) {
  b.receive({b.memory.local(4096, 4096)});
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 4096)}, b.memory.remote()}), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run({IBV_WR_SEND, {a.memory.local(4096, 4096)}}), IBV_WC_SUCCESS);
  EXPECT_TRUE(completes(b.recv_cq));
  EXPECT_EQ(b.memory.at(0, 8192), a.memory.at(0, 8192));
}

TEST_F(unreliable, qps_lose_a_send_that_finds_no_receive) {
  EXPECT_EQ(a.run({IBV_WR_SEND, {a.memory.local(0, 8)}}), IBV_WC_SUCCESS);
  EXPECT_TRUE(quiet(b.recv_cq));
  b.receive({b.memory.local(0, 16)});
  EXPECT_EQ(a.run({IBV_WR_SEND, {a.memory.local(0, 16)}}), IBV_WC_SUCCESS);
  EXPECT_EQ(next(b.recv_cq).byte_len, 16U);
}

TEST_F(unreliable, qps_drop_a_write_with_a_wrong_key) {
  auto target = b.memory.remote();
  target.lkey ^= 1;
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 8)}, target}), IBV_WC_SUCCESS);
  EXPECT_TRUE(quiet(b.recv_cq));
  EXPECT_TRUE(b.memory.untouched());
  EXPECT_EQ(b.state(), IBV_QPS_RTS);
}

using drained = connected;

TEST_F(drained, qp_says_so_and_holds_its_sends_until_it_resumes) {
  a.attr.en_sqd_async_notify = 1;
  ASSERT_EQ(a.try_move(IBV_QPS_SQD, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
  EXPECT_TRUE(nic.event(IBV_EVENT_SQ_DRAINED));
  a.post(operation(IBV_WR_RDMA_WRITE));
  EXPECT_TRUE(quiet(a.send_cq));
  EXPECT_TRUE(b.memory.untouched());
  ASSERT_EQ(a.try_move(IBV_QPS_RTS, IBV_QP_STATE), 0);
  a.post(operation(IBV_WR_RDMA_WRITE, 8, 1));
  EXPECT_TRUE(completes(a.send_cq));
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_SUCCESS, 1));
}

TEST_F(drained, qp_still_responds) {
  b.move(IBV_QPS_SQD);
  EXPECT_EQ(a.run(operation(IBV_WR_RDMA_WRITE)), IBV_WC_SUCCESS);
  EXPECT_EQ(b.state(), IBV_QPS_SQD);
}

using fence = connected;

TEST_F(fence, holds_a_write_until_the_read_before_it_has_landed) {
  a.post(operation(IBV_WR_RDMA_READ, 4096));
  a.post({IBV_WR_RDMA_WRITE,
          {a.memory.local(0, 4096)},
          b.memory.remote(4096),
          1,
          IBV_SEND_SIGNALED | IBV_SEND_FENCE});
  EXPECT_TRUE(completes(a.send_cq));
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_SUCCESS, 1));
  EXPECT_EQ(b.memory.at(4096, 4096), b.memory.at(0, 4096));
}

TEST(a_shared_cq, gives_up_a_receive_however_many_sends_follow) {
  device const nic;
  endpoint a(nic, {.one_cq = true});
  a.connect(a.self);
  a.receive({}, 1);
  a.post({});
  int turns = 0;
  for (; turns < 8 && next(a.send_cq).wr_id != 1; ++turns) a.post({IBV_WR_RDMA_WRITE});
  EXPECT_LT(turns, 8);
}

}  // namespace
}  // namespace verbs
