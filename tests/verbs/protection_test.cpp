#include "verbs/differences.h"
#include "verbs/fixture.h"

namespace verbs {
namespace {

std::string opcode_name(testing::TestParamInfo<ibv_wr_opcode> const &opcode) {
  switch (opcode.param) {
    case IBV_WR_SEND: return "send";
    case IBV_WR_RDMA_WRITE: return "write";
    case IBV_WR_RDMA_READ: return "read";
    default: return "atomic";
  }
}

struct remote_key : two_ends, testing::WithParamInterface<ibv_wr_opcode> {
  static unsigned right() {
    if (GetParam() == IBV_WR_RDMA_WRITE) return IBV_ACCESS_REMOTE_WRITE;
    return GetParam() == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
  }

  void expect_refused(ibv_sge target, ibv_wc_status status = IBV_WC_REM_ACCESS_ERR) {
    join(a, b);
    EXPECT_EQ(a.run({GetParam(), {a.memory.local(0, 8)}, target}), status);
    EXPECT_TRUE(a.reaches(IBV_QPS_ERR));
    EXPECT_TRUE(b.reaches(IBV_QPS_ERR));
    expect_untouched();
  }
};
INSTANTIATE_TEST_SUITE_P(each, remote_key,
                         testing::Values(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD),
                         opcode_name);

TEST_P(remote_key, that_is_wrong_fails_both_ends) {
  ibv_sge target = b.memory.remote();
  target.lkey ^= 1;
  expect_refused(target);
}

TEST_P(remote_key, that_is_stale_fails_though_the_memory_is_registered_again) {
  ibv_sge const stale = region(nic.pd.get(), b.memory.memory).remote();
  region const fresh(nic.pd.get(), b.memory.memory);
  expect_refused(stale);
}

TEST_P(remote_key, of_another_pd_fails_both_ends) {
  auto const pd = own(ibv_alloc_pd(nic.context.get()));
  region const foreign(pd.get(), b.memory.memory);
  expect_refused(foreign.remote());
}

TEST_P(remote_key, does_not_reach_before_its_region) {
  region const part(nic.pd.get(), b.memory.memory.subspan(8, 64));
  expect_refused({b.memory.remote().addr, 0, part.mr->rkey});
}

TEST_P(remote_key, does_not_reach_one_byte_past_its_region) {
  region const part(nic.pd.get(), b.memory.memory.first(63));
  expect_refused(part.remote(56));
}

TEST_P(remote_key, does_not_reach_round_the_address_space) {
  expect_refused({UINT64_MAX - 7, 0, b.memory.mr->rkey});
}

TEST_P(remote_key, needs_the_right_on_its_region) {
  region const limited(nic.pd.get(), b.memory.memory, full_access & ~right());
  expect_refused(limited.remote());
}

TEST_P(remote_key, needs_the_right_on_the_responding_qp) {
  b.attr.qp_access_flags &= ~right();
  expect_refused(b.memory.remote(), IBV_WC_REM_INV_REQ_ERR);
}

TEST_P(remote_key, with_just_its_right_reaches_the_last_byte) {
  region const limited(nic.pd.get(), b.memory.memory.first(64), IBV_ACCESS_LOCAL_WRITE | right());
  a.attr.qp_access_flags = 0;
  b.attr.qp_access_flags = right();
  join(a, b);
  EXPECT_EQ(a.run({GetParam(), {a.memory.local(0, 8)}, limited.remote(56)}), IBV_WC_SUCCESS);
}

struct local_key : connected, testing::WithParamInterface<ibv_wr_opcode> {
  void expect_refused(ibv_sge entry, difference<ibv_wc_status> as_source = differs::wrong_source_key) {
    bool const source = GetParam() == IBV_WR_SEND || GetParam() == IBV_WR_RDMA_WRITE;
    b.receive({b.memory.local(0, 64)});
    EXPECT_EQ(a.run({GetParam(), {entry}, b.memory.remote()}),
              source ? as_source.on(nic) : IBV_WC_LOC_PROT_ERR);
    EXPECT_TRUE(a.reaches(IBV_QPS_ERR));
    EXPECT_EQ(b.state(), IBV_QPS_RTS);
    expect_untouched();
  }
};
INSTANTIATE_TEST_SUITE_P(each, local_key, testing::Values(IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ),
                         opcode_name);

TEST_P(local_key, that_is_stale_fails_only_the_initiator) {
  ibv_sge const stale = region(nic.pd.get(), a.memory.memory).local(0, 8);
  expect_refused(stale);
}

TEST_P(local_key, of_another_pd_fails_only_the_initiator) {
  auto const pd = own(ibv_alloc_pd(nic.context.get()));
  region const foreign(pd.get(), a.memory.memory);
  expect_refused(foreign.local(0, 8));
}

TEST_P(local_key, does_not_reach_past_its_region) {
  region const part(nic.pd.get(), a.memory.memory.first(63));
  expect_refused(part.local(56, 8), differs::source_past_its_region);
}

// One size travels with its completion on some devices, and the other does not.
struct bad_receive : connected, testing::WithParamInterface<std::uint32_t> {
  void expect_refused(ibv_sge into, ibv_wc_status sender, ibv_wc_status receiver) {
    b.receive({into}, 1);
    b.receive({b.memory.local(0, 1024)}, 2);
    EXPECT_EQ(a.run(operation(IBV_WR_SEND, GetParam())), sender);
    EXPECT_TRUE(completes(b.recv_cq, receiver, 1));
    EXPECT_TRUE(completes(b.recv_cq, IBV_WC_WR_FLUSH_ERR, 2));
    EXPECT_TRUE(a.reaches(IBV_QPS_ERR));
    EXPECT_TRUE(b.reaches(IBV_QPS_ERR));
    expect_untouched();
  }
};
INSTANTIATE_TEST_SUITE_P(length, bad_receive, testing::Values(8, 1000), testing::PrintToStringParamName());

TEST_P(bad_receive, that_is_too_short_fails_both_ends) {
  expect_refused(b.memory.local(0, GetParam() - 1), differs::short_receive_at_sender.on(nic),
                 differs::short_receive.on(nic));
}

TEST_P(bad_receive, with_a_wrong_key_fails_both_ends) {
  ibv_sge into = b.memory.local(0, GetParam());
  into.lkey ^= 1;
  expect_refused(into, IBV_WC_REM_OP_ERR, differs::wrong_receive_key.on(nic));
}

TEST_P(bad_receive, without_local_write_fails_both_ends) {
  region const fixed(nic.pd.get(), b.memory.memory, 0);
  expect_refused(fixed.local(0, GetParam()), IBV_WC_REM_OP_ERR, differs::wrong_receive_key.on(nic));
}

using protection = connected;

TEST_F(protection, a_read_needs_local_write) {
  region const fixed(nic.pd.get(), a.memory.memory, 0);
  EXPECT_EQ(a.run({IBV_WR_RDMA_READ, {fixed.local(0, 8)}, b.memory.remote()}), IBV_WC_LOC_PROT_ERR);
  expect_untouched();
}

TEST_F(protection, a_long_write_that_ends_out_of_bounds_writes_nothing) {
  region const part(nic.pd.get(), b.memory.memory.first(4999));
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 5000)}, part.remote()}), IBV_WC_REM_ACCESS_ERR);
  expect_untouched();
}

TEST_F(protection, a_misaligned_atomic_fails_both_ends) {
  request const add{IBV_WR_ATOMIC_FETCH_AND_ADD, {a.memory.local(0, 8)}, b.memory.remote(4)};
  bool const posted = differs::posts_misaligned_atomic.on(nic);
  if (posted)
    EXPECT_EQ(a.run(add), IBV_WC_REM_INV_REQ_ERR);
  else
    EXPECT_EQ(a.try_post(add), EINVAL);
  EXPECT_TRUE(a.reaches(posted ? IBV_QPS_ERR : IBV_QPS_RTS));
  EXPECT_TRUE(b.reaches(posted ? IBV_QPS_ERR : IBV_QPS_RTS));
  expect_untouched();
}

TEST_F(protection, an_access_error_raises_an_event_for_the_responder) {
  ASSERT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 8)}, b.memory.remote(16384)}),
            IBV_WC_REM_ACCESS_ERR);
  bool const expected = differs::reports_access_error.on(nic);
  auto const event = nic.event(IBV_EVENT_QP_ACCESS_ERR, wait_for(expected));
  EXPECT_EQ(event ? event->element.qp : nullptr, expected ? b.qp.get() : nullptr);
}

TEST_F(protection, a_failure_spares_other_connections) {
  endpoint c(nic);
  endpoint d(nic);
  join(c, d);
  ASSERT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 8)}, b.memory.remote(16384)}),
            IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(c.run(operation(IBV_WR_RDMA_WRITE)), IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace verbs
