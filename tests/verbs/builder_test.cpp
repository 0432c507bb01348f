#include "verbs/differences.h"
#include "verbs/fixture.h"

namespace verbs {
namespace {

struct builder : testing::Test {
  builder() {
    join(a, b);
    work->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_start(work);
  }

  void add_write(std::size_t offset, std::uint64_t id = 0) const {
    work->wr_id = id;
    ibv_wr_rdma_write(work, b.memory.mr->rkey, b.memory.remote(offset).addr);
    ibv_wr_set_sge(work, a.memory.mr->lkey, a.memory.local(offset, 0).addr, 8);
  }
  void expect_nothing_posted() const {
    EXPECT_TRUE(quiet(a.send_cq));
    EXPECT_TRUE(b.memory.untouched());
  }

  device nic;
  endpoint a{nic, {.create = [this](ibv_qp_init_attr_ex &init) {
               init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
               init.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_SEND_WITH_IMM |
                                     IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_WRITE;
               return ibv_create_qp_ex(nic.context.get(), &init);
             }}};
  endpoint b{nic};
  ibv_qp_ex *work = ibv_qp_to_qp_ex(a.qp.get());
};

TEST_F(builder, posts_its_requests_in_order) {
  add_write(0, 1);
  add_write(8, 2);
  ASSERT_EQ(ibv_wr_complete(work), 0);
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_SUCCESS, 1));
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_SUCCESS, 2));
  EXPECT_EQ(b.memory.at(0, 16), a.memory.at(0, 16));
}

TEST_F(builder, posts_nothing_when_aborted) {
  add_write(0);
  ibv_wr_abort(work);
  expect_nothing_posted();
}

TEST_F(builder, posts_nothing_when_one_request_is_wrong) {
  add_write(0);
  bytes large(a.granted.max_inline_data + 1);
  ibv_wr_send_imm(work, 0);
  ibv_wr_set_inline_data(work, large.data(), large.size());
  EXPECT_NE(ibv_wr_complete(work), 0);
  expect_nothing_posted();
}

TEST_F(builder, posts_nothing_when_the_queue_is_too_short) {
  for (std::uint32_t count = 0; count < 4 * a.granted.max_send_wr; ++count) add_write(0);
  EXPECT_NE(ibv_wr_complete(work), 0);
  expect_nothing_posted();
}

TEST_F(builder, copies_inline_data_at_once) {
  b.receive({b.memory.local(0, 8)});
  bytes message = pattern(8, 100);
  work->wr_flags |= IBV_SEND_INLINE;  // Soft-RoCE needs this besides the setter.
  ibv_wr_send_imm(work, 7);
  ibv_wr_set_inline_data(work, message.data(), message.size());
  std::ranges::fill(message, 0);
  ASSERT_EQ(ibv_wr_complete(work), 0);
  EXPECT_EQ(next(b.recv_cq).imm_data, 7U);
  EXPECT_EQ(b.memory.at(0, 8), pattern(8, 100));
}

TEST_F(builder, writes_a_word_atomically) {
  std::uint64_t const word = 0x0102030405060708;
  ibv_wr_atomic_write(work, b.memory.mr->rkey, b.memory.remote().addr, &word);
  ASSERT_EQ(ibv_wr_complete(work), 0);
  EXPECT_EQ(next(a.send_cq).opcode == IBV_WC_ATOMIC_WRITE, differs::writes_atomically.on(nic));
  EXPECT_EQ(b.memory.word() == word, differs::writes_atomically.on(nic));
}

}  // namespace
}  // namespace verbs
