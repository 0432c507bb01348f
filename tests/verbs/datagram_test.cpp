#include "verbs/datagram.h"

#include "verbs/differences.h"

namespace verbs {
namespace {

struct datagrams : testing::Test {
  // The lost one completes, and leaves the receive to the next.
  void expect_lost(request const &lost) const {
    b.expect_letter();
    EXPECT_EQ(a.run(lost), IBV_WC_SUCCESS);
    EXPECT_TRUE(quiet(b.recv_cq));
    EXPECT_TRUE(b.memory.untouched());
    EXPECT_EQ(a.run(a.letter(b.self.qpn)), IBV_WC_SUCCESS);
    EXPECT_TRUE(completes(b.recv_cq));
  }

  device nic;
  mailbox a{nic};
  mailbox b{nic};
};

TEST_F(datagrams, arrive_after_a_routing_header_and_name_their_sender) {
  for (std::uint32_t const length : {0U, 1U, 33U, 4096U}) {
    b.expect_letter(length, length);
    ASSERT_EQ(a.run(a.letter(b.self.qpn, length)), IBV_WC_SUCCESS);
    auto const wc = next(b.recv_cq);
    EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
    EXPECT_EQ(wc.wr_id, length);
    EXPECT_EQ(wc.opcode, IBV_WC_RECV);
    EXPECT_EQ(wc.byte_len, header_size + length);
    EXPECT_EQ(wc.src_qp, a.self.qpn);
    EXPECT_NE(wc.wc_flags & IBV_WC_GRH, 0U);
    EXPECT_EQ(b.memory.at(header_size, length), a.memory.at(0, length));
    EXPECT_TRUE(b.memory.untouched(0, header_size + length));
  }
}

TEST_F(datagrams, carry_an_immediate) {
  b.expect_letter();
  auto work = a.letter(b.self.qpn);
  work.opcode = IBV_WR_SEND_WITH_IMM;
  work.immediate = 77;
  ASSERT_EQ(a.run(work), IBV_WC_SUCCESS);
  auto const wc = next(b.recv_cq);
  EXPECT_NE(wc.wc_flags & IBV_WC_WITH_IMM, 0U);
  EXPECT_EQ(wc.imm_data, 77U);
}

TEST_F(datagrams, are_gathered_and_can_have_their_header_scattered_apart) {
  b.receive({b.memory.local(1000, header_size), b.memory.local(0, 30)});
  auto work = a.letter(b.self.qpn);
  work.local = {a.memory.local(0, 10), a.memory.local(10, 20)};
  work.flags |= IBV_SEND_INLINE;
  ASSERT_EQ(a.run(work), IBV_WC_SUCCESS);
  ASSERT_TRUE(completes(b.recv_cq));
  EXPECT_EQ(b.memory.at(0, 30), a.memory.at(0, 30));
}

TEST_F(datagrams, can_be_answered_from_their_completion) {
  b.expect_letter();
  a.expect_letter();
  ASSERT_EQ(a.run(a.letter(b.self.qpn)), IBV_WC_SUCCESS);
  auto wc = next(b.recv_cq);
  auto *header = reinterpret_cast<ibv_grh *>(b.memory.data());
  ibv_ah_attr back{};
  ASSERT_EQ(ibv_init_ah_from_wc(nic.context.get(), port, &wc, header, &back), 0);
  EXPECT_EQ(back.grh.sgid_index, nic.gid_index);
  EXPECT_TRUE(std::ranges::equal(back.grh.dgid.raw, nic.gid.raw));
  b.handle = own(ibv_create_ah_from_wc(nic.pd.get(), &wc, header, port));
  ASSERT_EQ(b.run(b.letter(wc.src_qp)), IBV_WC_SUCCESS);
  EXPECT_EQ(next(a.recv_cq).src_qp, b.self.qpn);
}

TEST_F(datagrams, with_a_wrong_qkey_are_lost) {
  auto work = a.letter(b.self.qpn);
  ++work.destination.remote_qkey;
  expect_lost(work);
}

TEST_F(datagrams, to_no_qp_are_lost) { expect_lost(a.letter(b.self.qpn + 100)); }

TEST_F(datagrams, to_a_connected_qp_are_lost) {
  endpoint other(nic);
  other.connect(a.self);
  other.receive({other.memory.local(0, 100)});
  expect_lost(a.letter(other.self.qpn));
  EXPECT_TRUE(quiet(other.recv_cq));
}

TEST_F(datagrams, that_find_no_receive_are_lost) {
  ASSERT_EQ(a.run(a.letter(b.self.qpn)), IBV_WC_SUCCESS);
  ASSERT_TRUE(quiet(b.recv_cq));
  b.expect_letter();
  EXPECT_TRUE(quiet(b.recv_cq));
  EXPECT_EQ(b.state(), IBV_QPS_RTS);
}

TEST_F(datagrams, use_the_qkey_of_their_qp_if_the_top_bit_is_set) {
  b.expect_letter();
  auto work = a.letter(b.self.qpn);
  work.destination.remote_qkey = 1U << 31;
  ASSERT_EQ(a.run(work), IBV_WC_SUCCESS);
  EXPECT_EQ(!quiet(b.recv_cq), differs::honours_own_qkey_bit.on(nic));
}

TEST_F(datagrams, follow_a_change_of_qkey) {
  b.attr.qkey = qkey + 1;
  ASSERT_EQ(b.try_move(IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_QKEY), 0);
  EXPECT_EQ(b.query(IBV_QP_QKEY).qkey, qkey + 1);
  b.expect_letter();
  auto work = a.letter(b.self.qpn);
  ++work.destination.remote_qkey;
  ASSERT_EQ(a.run(work), IBV_WC_SUCCESS);
  EXPECT_TRUE(completes(b.recv_cq));
}

TEST_F(datagrams, past_the_mtu_are_not_sent) {
  b.expect_letter(5000);
  EXPECT_EQ(a.run(a.letter(b.self.qpn, 4097)), differs::oversized_datagram.on(nic));
  EXPECT_TRUE(quiet(b.recv_cq));
}

TEST_F(datagrams, that_do_not_fit_fail_only_their_receive) {
  b.expect_letter(7);
  ASSERT_EQ(a.run(a.letter(b.self.qpn)), IBV_WC_SUCCESS);
  auto const status = differs::short_datagram_receive.on(nic);
  EXPECT_TRUE(status ? completes(b.recv_cq, *status) : testing::AssertionResult(quiet(b.recv_cq)));
  EXPECT_TRUE(b.memory.untouched(0, header_size + 7));
  EXPECT_EQ(a.state(), IBV_QPS_RTS);
}

TEST_F(datagrams, cannot_be_one_sided) {
  auto work = a.letter(b.self.qpn);
  work.opcode = IBV_WR_RDMA_WRITE;
  int const error = a.try_post(work);
  EXPECT_TRUE(error == EINVAL || (error == 0 && next(a.send_cq).status != IBV_WC_SUCCESS));
}

TEST_F(datagrams, fill_the_receives_of_an_srq_in_order) {
  auto const srq = nic.make_srq(4);
  mailbox const one(nic, {.srq = srq.get()});
  mailbox const other(nic, {.srq = srq.get()});
  for (std::size_t id = 0; id < 2; ++id) post_shared(srq, b.memory.local(id * 200, 200), id);
  ASSERT_EQ(a.run(a.letter(other.self.qpn, 100)), IBV_WC_SUCCESS);
  EXPECT_TRUE(completes(other.recv_cq, IBV_WC_SUCCESS, 0));
  ASSERT_EQ(a.run(a.letter(one.self.qpn, 100)), IBV_WC_SUCCESS);
  EXPECT_TRUE(completes(one.recv_cq, IBV_WC_SUCCESS, 1));
  EXPECT_EQ(b.memory.at(200 + header_size, 100), a.memory.at(0, 100));
}

TEST_F(datagrams, have_their_receives_flushed) {
  b.expect_letter(8, 5);
  b.move(IBV_QPS_ERR);
  EXPECT_TRUE(completes(b.recv_cq, IBV_WC_WR_FLUSH_ERR, 5));
}

TEST_F(datagrams, take_no_attributes_of_a_connection) {
  endpoint fresh(nic, {.type = IBV_QPT_UD});
  EXPECT_EQ(fresh.try_move(IBV_QPS_INIT, mask_for(IBV_QPS_INIT)), EINVAL);
}

TEST(two_processes, a_datagram_wakes_a_sleeper_which_can_answer) {
  support::child peer([](support::line &parent) {
    device const far;
    auto const channel = own(ibv_create_comp_channel(far.context.get()));
    mailbox const echo(far, {.channel = channel.get()});
    echo.expect_letter(1000);
    must(ibv_req_notify_cq(echo.recv_cq.get(), 0), "ibv_req_notify_cq");
    parent.put(echo.self.qpn);
    ASSERT_TRUE(readable(channel->fd));
    auto answer = echo.letter(next(echo.recv_cq).src_qp);
    answer.local = {echo.memory.local(header_size, 1000)};
    EXPECT_EQ(echo.run(answer), IBV_WC_SUCCESS);
    parent.wait();
  });
  device const nic;
  buffer const text(nic.pd.get());
  mailbox const b(nic);
  b.expect_letter(1000);
  auto work = b.letter(peer.get<std::uint32_t>());
  work.local = {text.local(0, 1000)};
  ASSERT_EQ(b.run(work), IBV_WC_SUCCESS);
  ASSERT_TRUE(completes(b.recv_cq));
  EXPECT_EQ(b.memory.at(header_size, 1000), text.at(0, 1000));
  peer.signal();
  EXPECT_TRUE(peer.passed());
}

using address_handles = two_ends;

TEST_F(address_handles, keep_their_pd) {
  auto const pd = own(ibv_alloc_pd(nic.context.get()));
  auto const handle = own(ibv_create_ah(pd.get(), &a.attr.ah_attr));
  EXPECT_EQ(ibv_dealloc_pd(pd.get()), EBUSY);
}

TEST_F(address_handles, need_a_gid_that_exists) {
  a.attr.ah_attr.grh.sgid_index = static_cast<std::uint8_t>(nic.link.gid_tbl_len - 1);
  EXPECT_NE(refusal(ibv_create_ah(nic.pd.get(), &a.attr.ah_attr)), 0);
}

TEST_F(address_handles, need_a_routing_header_only_on_roce) {
  a.attr.ah_attr.is_global = 0;
  EXPECT_EQ(refusal(ibv_create_ah(nic.pd.get(), &a.attr.ah_attr)),
            nic.link.link_layer == IBV_LINK_LAYER_ETHERNET ? EINVAL : 0);
}

}  // namespace
}  // namespace verbs
