#include "verbs/fixture.h"

namespace verbs {
namespace {

// Devices treat these apart: nothing, what fits in a completion, one packet, and many.
struct sized : connected, testing::WithParamInterface<std::uint32_t> {
  void expect_moved(buffer const &from, buffer const &to) const {
    EXPECT_EQ(to.at(0, size), from.at(0, size));
    EXPECT_TRUE(to.untouched(0, size));
    EXPECT_TRUE(from.untouched());
  }

  std::uint32_t size = GetParam();
};
INSTANTIATE_TEST_SUITE_P(length, sized, testing::Values(0, 1, 32, 33, 1024, 10001),
                         testing::PrintToStringParamName());

TEST_P(sized, a_send_fills_a_receive_and_completes_at_both_ends) {
  b.receive({b.memory.local(0, 16384)}, 5);
  a.post(operation(IBV_WR_SEND, size, 6));
  ibv_wc const sent = next(a.send_cq);
  EXPECT_EQ(std::tuple(sent.status, sent.opcode, sent.wr_id, sent.qp_num),
            std::tuple(IBV_WC_SUCCESS, IBV_WC_SEND, 6U, a.self.qpn));
  ibv_wc const got = next(b.recv_cq);
  EXPECT_EQ(std::tuple(got.status, got.opcode, got.wr_id, got.qp_num, got.byte_len),
            std::tuple(IBV_WC_SUCCESS, IBV_WC_RECV, 5U, b.self.qpn, size));
  EXPECT_FALSE(got.wc_flags & IBV_WC_WITH_IMM);
  expect_moved(a.memory, b.memory);
}

TEST_P(sized, a_send_carries_an_immediate) {
  b.receive({b.memory.local(0, 16384)});
  ASSERT_EQ(
      a.run({.opcode = IBV_WR_SEND_WITH_IMM, .local = {a.memory.local(0, size)}, .immediate = 0x01020304}),
      IBV_WC_SUCCESS);
  ibv_wc const got = next(b.recv_cq);
  EXPECT_EQ(std::tuple(got.opcode, got.byte_len, got.imm_data), std::tuple(IBV_WC_RECV, size, 0x01020304U));
  EXPECT_TRUE(got.wc_flags & IBV_WC_WITH_IMM);
  expect_moved(a.memory, b.memory);
}

TEST_P(sized, a_write_lands_without_using_a_receive) {
  b.receive();
  a.post(operation(IBV_WR_RDMA_WRITE, size));
  ibv_wc const done = next(a.send_cq);
  EXPECT_EQ(std::tuple(done.status, done.opcode), std::tuple(IBV_WC_SUCCESS, IBV_WC_RDMA_WRITE));
  EXPECT_TRUE(quiet(b.recv_cq));
  expect_moved(a.memory, b.memory);
}

TEST_P(sized, a_write_with_an_immediate_uses_a_receive_but_not_its_memory) {
  b.receive({b.memory.local(12000, 4)});
  request write = operation(IBV_WR_RDMA_WRITE_WITH_IMM, size);
  write.immediate = 77;
  ASSERT_EQ(a.run(write), IBV_WC_SUCCESS);
  ibv_wc const got = next(b.recv_cq);
  EXPECT_EQ(std::tuple(got.opcode, got.byte_len, got.imm_data),
            std::tuple(IBV_WC_RECV_RDMA_WITH_IMM, size, 77U));
  EXPECT_TRUE(got.wc_flags & IBV_WC_WITH_IMM);
  expect_moved(a.memory, b.memory);
}

TEST_P(sized, a_read_fetches_and_gives_its_length) {
  a.post(operation(IBV_WR_RDMA_READ, size));
  ibv_wc const done = next(a.send_cq);
  EXPECT_EQ(std::tuple(done.status, done.opcode, done.byte_len),
            std::tuple(IBV_WC_SUCCESS, IBV_WC_RDMA_READ, size));
  expect_moved(b.memory, a.memory);
}

using transfer = connected;

TEST_F(transfer, an_empty_send_needs_no_memory_at_either_end) {
  b.receive();
  ASSERT_EQ(a.run({}), IBV_WC_SUCCESS);
  EXPECT_EQ(next(b.recv_cq).byte_len, 0U);
}

TEST_F(transfer, an_empty_read_or_write_needs_no_key) {
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run({IBV_WR_RDMA_READ}), IBV_WC_SUCCESS);
}

TEST_F(transfer, fetch_and_add_returns_the_old_value_and_wraps) {
  b.memory.word() = UINT64_MAX;
  request add = operation(IBV_WR_ATOMIC_FETCH_AND_ADD);
  add.compare_add = 3;
  a.post(add);
  ibv_wc const done = next(a.send_cq);
  EXPECT_EQ(std::tuple(done.status, done.opcode, done.byte_len),
            std::tuple(IBV_WC_SUCCESS, IBV_WC_FETCH_ADD, 8U));
  EXPECT_EQ(a.memory.word(), UINT64_MAX);
  EXPECT_EQ(b.memory.word(), 2U);
  EXPECT_TRUE(b.memory.untouched(0, 8));
}

TEST_F(transfer, compare_and_swap_swaps_only_on_a_match) {
  b.memory.word() = 10;
  request exchange = operation(IBV_WR_ATOMIC_CMP_AND_SWP);
  exchange.swap = 20;
  for (std::uint64_t guess : {9U, 10U}) {
    exchange.compare_add = guess;
    a.post(exchange);
    EXPECT_EQ(next(a.send_cq).opcode, IBV_WC_COMP_SWAP);
    EXPECT_EQ(a.memory.word(), 10U);
    EXPECT_EQ(b.memory.word(), guess == 10 ? 20U : 10U);
  }
}

TEST_F(transfer, inline_data_needs_no_key_and_is_copied_by_the_post) {
  bytes text = pattern(64, 0);
  a.post({.local = {{reinterpret_cast<std::uintptr_t>(text.data()), 64, 0}},
          .flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE});
  std::ranges::fill(text, 0);
  b.receive({b.memory.local(0, 64)});
  ASSERT_TRUE(completes(b.recv_cq));
  EXPECT_EQ(b.memory.at(0, 64), pattern(64, 0));
}

TEST_F(transfer, an_inline_write_gathers) {
  ASSERT_EQ(a.run({IBV_WR_RDMA_WRITE,
                   {a.memory.local(0, 5), a.memory.local(5, 20)},
                   b.memory.remote(),
                   0,
                   IBV_SEND_SIGNALED | IBV_SEND_INLINE}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(b.memory.at(0, 25), a.memory.at(0, 25));
}

TEST_F(transfer, a_send_gathers_and_scatters_at_different_cuts) {
  for (std::uint32_t unit : {4U, 700U}) {
    b.receive({b.memory.local(9000, unit), b.memory.local(3000, 2 * unit), b.memory.local(1, 3 * unit)});
    ASSERT_EQ(a.run({.local = {a.memory.local(5000, 3 * unit), a.memory.local(7, unit)}}), IBV_WC_SUCCESS);
    EXPECT_EQ(next(b.recv_cq).byte_len, 4 * unit);
    EXPECT_EQ(b.memory.at(9000, unit), a.memory.at(5000, unit));
    EXPECT_EQ(b.memory.at(3000, 2 * unit), a.memory.at(5000 + unit, 2 * unit));
    EXPECT_EQ(b.memory.at(1, unit), a.memory.at(7, unit));
  }
}

TEST_F(transfer, a_write_gathers_and_a_read_scatters) {
  buffer const other(nic.pd.get());
  ASSERT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(3, 1500), other.local(9, 70)}, b.memory.remote(1)}),
            IBV_WC_SUCCESS);
  ASSERT_EQ(
      a.run({IBV_WR_RDMA_READ, {other.local(4000, 1500), a.memory.local(4000, 70)}, b.memory.remote(1)}),
      IBV_WC_SUCCESS);
  EXPECT_EQ(other.at(4000, 1500), a.memory.at(3, 1500));
  EXPECT_EQ(a.memory.at(4000, 70), other.at(9, 70));
  EXPECT_TRUE(b.memory.untouched(1, 1570));
}

TEST_F(transfer, a_megabyte_arrives_whole) {
  constexpr std::uint32_t size = 1 << 20;
  buffer const from(nic.pd.get(), full_access, size);
  buffer const to(nic.pd.get(), full_access, size);
  b.receive({to.local(0, size)});
  a.post({.local = {from.local(0, size)}});
  ASSERT_TRUE(completes(b.recv_cq));
  EXPECT_TRUE(to.at(0, size) == from.original);
}

TEST_F(transfer, messages_of_mixed_sizes_keep_their_order) {
  for (std::uint32_t i = 0; i < 8; ++i) b.receive({b.memory.local(i * 2048, 2048)}, i);
  for (std::uint32_t i = 0; i < 8; ++i) a.post(operation(IBV_WR_SEND, i % 2 ? i : 2000 + i, i));
  for (std::uint32_t i = 0; i < 8; ++i) {
    EXPECT_TRUE(completes(a.send_cq, IBV_WC_SUCCESS, i));
    ibv_wc const got = next(b.recv_cq);
    EXPECT_EQ(std::tuple(got.wr_id, got.byte_len), std::tuple(i, i % 2 ? i : 2000 + i));
  }
}

TEST_F(transfer, a_fenced_send_sees_the_read_before_it) {
  b.receive({b.memory.local(100, 8)});
  a.post(operation(IBV_WR_RDMA_READ));
  a.post({.local = {a.memory.local(0, 8)}, .flags = IBV_SEND_FENCE});
  ASSERT_TRUE(completes(b.recv_cq));
  EXPECT_EQ(b.memory.at(100, 8), b.memory.at(0, 8));
}

TEST_F(transfer, a_region_can_have_an_address_of_its_own) {
  auto const mr =
      own(ibv_reg_mr_iova(nic.pd.get(), b.memory.data(), 64, b.memory.remote().addr % 4096, full_access));
  ASSERT_EQ(
      a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 8)}, {b.memory.remote().addr % 4096 + 16, 0, mr->rkey}}),
      IBV_WC_SUCCESS);
  EXPECT_EQ(b.memory.at(16, 8), a.memory.at(0, 8));
}

TEST_F(transfer, a_qp_can_talk_to_itself) {
  endpoint c(nic);
  c.connect(c.self);
  c.receive({c.memory.local(100, 8)});
  ASSERT_EQ(c.run({.local = {c.memory.local(0, 8)}}), IBV_WC_SUCCESS);
  ASSERT_TRUE(completes(c.recv_cq));
  EXPECT_EQ(c.memory.at(100, 8), c.memory.at(0, 8));
}

}  // namespace
}  // namespace verbs
