#include "verbs/window.h"

#include "verbs/differences.h"

namespace verbs {
namespace {

// `b` lends bytes 64 to 191 of a region that has no remote rights of its own.
struct windows : connected {
  ibv_wc_status bind(unsigned access = remote_access) {
    return bind_window(b, window, lent, 64, 128, access).status;
  }
  request write(std::size_t offset = 64, std::uint32_t length = 128) const {
    return {IBV_WR_RDMA_WRITE, {a.memory.local(0, length)}, {lent.local(offset, 0).addr, 0, key()}};
  }
  std::uint32_t key() const { return window ? window->rkey : last_key; }
  void expect_refusal(request const &work) const {
    EXPECT_EQ(a.run(work), IBV_WC_REM_ACCESS_ERR);
    EXPECT_TRUE(lent.untouched());
  }
  ibv_wc_status bind_type_1(std::uint64_t length) {
    ibv_mw_bind asked{0, IBV_SEND_SIGNALED, {lent.mr.get(), lent.local(64, 0).addr, length, remote_access}};
    must(ibv_bind_mw(b.qp.get(), window.get(), &asked), "ibv_bind_mw");
    return next(b.send_cq).status;
  }

  buffer lent{nic.pd.get(), bindable};
  owned<ibv_mw> window = own(ibv_alloc_mw(nic.pd.get(), IBV_MW_TYPE_2));
  std::uint32_t last_key = 0;
};

TEST_F(windows, lend_their_range) {
  EXPECT_EQ(bind_window(b, window, lent, 64, 128).opcode, IBV_WC_BIND_MW);
  EXPECT_EQ(a.run(write()), IBV_WC_SUCCESS);
  EXPECT_EQ(lent.at(64, 128), a.memory.at(0, 128));
  EXPECT_TRUE(lent.untouched(64, 128));
}

TEST_F(windows, lend_no_byte_more) {
  ASSERT_EQ(bind(), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(write(65)), differs::write_past_a_window.on(nic));
  EXPECT_EQ(lent.untouched(), differs::write_past_a_window.on(nic) != IBV_WC_SUCCESS);
}

TEST_F(windows, lend_only_their_rights) {
  ASSERT_EQ(bind(IBV_ACCESS_REMOTE_READ), IBV_WC_SUCCESS);
  expect_refusal(write());
}

TEST_F(windows, may_be_zero_based) {
  ASSERT_EQ(bind(remote_access | IBV_ACCESS_ZERO_BASED), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 8)}, {8, 0, key()}}), IBV_WC_SUCCESS);
  EXPECT_EQ(lent.at(72, 8), a.memory.at(0, 8));
}

TEST_F(windows, of_type_2_serve_only_their_qp) {
  ASSERT_EQ(bind(), IBV_WC_SUCCESS);
  endpoint other(nic);
  other.connect(other.self);
  EXPECT_NE(other.run(write()), IBV_WC_SUCCESS);
  EXPECT_TRUE(lent.untouched());
}

TEST_F(windows, end_with_a_local_invalidation) {
  ASSERT_EQ(bind(), IBV_WC_SUCCESS);
  b.post(invalidation(key()));
  EXPECT_EQ(next(b.send_cq).opcode, IBV_WC_LOCAL_INV);
  expect_refusal(write());
}

TEST_F(windows, end_with_a_send_that_invalidates) {
  ASSERT_EQ(bind(), IBV_WC_SUCCESS);
  b.receive({b.memory.local(0, 8)});
  ASSERT_EQ(a.run({.opcode = IBV_WR_SEND_WITH_INV, .local = {a.memory.local(0, 8)}, .immediate = key()}),
            IBV_WC_SUCCESS);
  auto const received = next(b.recv_cq);
  EXPECT_EQ(received.wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_IMM), differs::invalidation_flag.on(nic));
  EXPECT_EQ(received.invalidated_rkey, key());
  EXPECT_EQ(b.memory.at(0, 8), a.memory.at(0, 8));
  expect_refusal(write());
  EXPECT_EQ(ibv_dereg_mr(lent.mr.release()), 0);
}

TEST_F(windows, end_when_deallocated) {
  ASSERT_EQ(bind(), IBV_WC_SUCCESS);
  last_key = key();
  window.reset();
  expect_refusal(write());
}

TEST_F(windows, forget_their_old_key_when_bound_again) {
  ASSERT_EQ(bind(), IBV_WC_SUCCESS);
  auto const stale = write();
  ASSERT_EQ(b.run(invalidation(key())), IBV_WC_SUCCESS);
  ASSERT_EQ(bind(), IBV_WC_SUCCESS);
  expect_refusal(stale);
}

TEST_F(windows, of_type_2_are_not_bound_twice) {
  ASSERT_EQ(bind(), IBV_WC_SUCCESS);
  EXPECT_EQ(bind(), differs::failed_bind.on(nic));
  EXPECT_TRUE(b.reaches(IBV_QPS_ERR));
}

TEST_F(windows, need_a_region_that_allows_them) {
  EXPECT_EQ(bind_window(b, window, b.memory, 0, 8).status, differs::failed_bind.on(nic));
}

TEST_F(windows, lie_within_their_region) {
  EXPECT_EQ(bind_window(b, window, lent, 1, lent.memory.size()).status, differs::failed_bind.on(nic));
}

TEST_F(windows, keep_their_region_registered) {
  ASSERT_EQ(bind(), IBV_WC_SUCCESS);
  ASSERT_EQ(ibv_dereg_mr(lent.mr.get()), differs::deregistering_under_a_window.on(nic));
  EXPECT_EQ(a.run(write()), IBV_WC_SUCCESS);
}

TEST_F(windows, of_type_1_end_with_an_empty_bind) {
  window = own(ibv_alloc_mw(nic.pd.get(), IBV_MW_TYPE_1));
  ASSERT_EQ(bind_type_1(128), IBV_WC_SUCCESS);
  auto work = write();
  work.opcode = IBV_WR_RDMA_READ;
  EXPECT_EQ(a.run(work), IBV_WC_SUCCESS);
  EXPECT_EQ(a.memory.at(0, 128), lent.at(64, 128));
  ASSERT_EQ(bind_type_1(0), IBV_WC_SUCCESS);
  expect_refusal(work);
}

}  // namespace
}  // namespace verbs
