// Multicast, timestamps, resized SRQs and stale handles.

#include "verbs/datagram.h"

namespace verbs {
namespace {

struct member : mailbox {
  explicit member(device const &nic) : mailbox(nic) {
    expect_letter();
    expect_letter();
    for (int twice = 0; twice < 2; ++twice)
      must(ibv_attach_mcast(qp.get(), &group_gid, group_lid), "ibv_attach_mcast");
  }
  ~member() { leave(); }
  int leave() const { return ibv_detach_mcast(qp.get(), &group_gid, group_lid); }
};

ibv_wc_status send_to_group(device const &nic) {
  mailbox sender(nic);
  sender.aim({group_gid, group_lid, 0});
  sender.handle = own(ibv_create_ah(nic.pd.get(), &sender.attr.ah_attr));
  return sender.run(sender.letter(0xffffff));
}

TEST(multicast, reaches_each_member_in_every_process_once) {
  support::child far([](support::line &parent) {
    device const nic;
    member const listener(nic);
    parent.signal();
    EXPECT_TRUE(completes(listener.recv_cq));
    EXPECT_TRUE(quiet(listener.recv_cq));
  });
  device const nic;
  member const near(nic);
  mailbox const outsider(nic);
  outsider.expect_letter();
  far.wait();
  EXPECT_EQ(send_to_group(nic), IBV_WC_SUCCESS);
  EXPECT_NE(next(near.recv_cq).wc_flags & IBV_WC_GRH, 0U);
  EXPECT_TRUE(quiet(near.recv_cq));
  EXPECT_TRUE(quiet(outsider.recv_cq));
  EXPECT_TRUE(far.passed());
}

TEST(multicast, ends_with_the_detach_even_if_a_child_was_forked) {
  device const nic;
  member const listener(nic);
  support::child const idle([](support::line &parent) { parent.wait(); });
  ASSERT_EQ(ibv_destroy_qp(listener.qp.get()), EBUSY);
  EXPECT_EQ(listener.leave(), 0);
  EXPECT_EQ(listener.leave(), EINVAL);
  EXPECT_EQ(send_to_group(nic), IBV_WC_SUCCESS);
  EXPECT_TRUE(quiet(listener.recv_cq));
}

TEST(a_first_datagram, arrives_although_its_qp_is_destroyed_at_once) {
  support::child far([](support::line &parent) {
    device const nic;
    mailbox const box(nic);
    box.expect_letter();
    parent.put(box.self.qpn);
    EXPECT_TRUE(completes(box.recv_cq));
  });
  device const nic;
  mailbox sender(nic);
  sender.post(sender.letter(far.get<std::uint32_t>()));
  sender.qp.reset();
  EXPECT_TRUE(far.passed());
}

TEST(an_extended_cq, tells_when_each_entry_completed) {
  device const nic;
  auto const now = [&] {
    ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    must(ibv_query_rt_values_ex(nic.context.get(), &values), "ibv_query_rt_values_ex");
    return static_cast<std::uint64_t>(values.raw_clock.tv_nsec);
  };
  ibv_cq_init_attr_ex asked{.cqe = 4,
                            .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
  auto *cq = ibv_create_cq_ex(nic.context.get(), &asked);
  auto const plain = own(ibv_cq_ex_to_cq(cq));
  endpoint a(nic, {.create = [&](ibv_qp_init_attr_ex &init) {
               init.recv_cq = init.send_cq = plain.get();
               return ibv_create_qp_ex(nic.context.get(), &init);
             }});
  a.connect(a.self);
  ibv_poll_cq_attr none{};
  EXPECT_EQ(ibv_start_poll(cq, &none), ENOENT);
  a.receive({a.memory.local(64, 8)});
  auto const before = now();
  a.post({.local = {a.memory.local(0, 8)}});
  auto const after = now();
  must(ibv_resize_cq(plain.get(), 64), "ibv_resize_cq");
  for (auto const opcode : {IBV_WC_SEND, IBV_WC_RECV}) {
    ASSERT_EQ(opcode == IBV_WC_SEND ? ibv_start_poll(cq, &none) : ibv_next_poll(cq), 0);
    EXPECT_EQ(ibv_wc_read_opcode(cq), opcode);
    EXPECT_EQ(ibv_wc_read_byte_len(cq), 8U);
    EXPECT_GE(ibv_wc_read_completion_ts(cq), before);
    EXPECT_LE(ibv_wc_read_completion_ts(cq), after);
  }
  EXPECT_EQ(ibv_next_poll(cq), ENOENT);
  ibv_end_poll(cq);
}

int resize(owned<ibv_srq> const &srq, std::uint32_t depth) {
  ibv_srq_attr sizes{.max_wr = depth};
  return ibv_modify_srq(srq.get(), &sizes, IBV_SRQ_MAX_WR);
}

TEST(an_srq, grows_with_its_receives_in_place) {
  device const nic;
  auto const srq = nic.make_srq(1);
  mailbox const box(nic, {.srq = srq.get()});
  auto const post = [&](std::uint64_t id) { post_shared(srq, box.memory.local(1024 * (id + 1), 64), id); };
  post(0);
  EXPECT_THROW(post(1), std::system_error);
  ASSERT_EQ(resize(srq, 3), 0);
  post(1);
  post(2);
  EXPECT_THROW(post(3), std::system_error);
  EXPECT_EQ(resize(srq, 2), EINVAL);
  for (std::uint64_t id = 0; id < 3; ++id) box.post(box.letter(box.self.qpn));
  for (std::uint64_t id = 0; id < 3; ++id) {
    EXPECT_TRUE(completes(box.recv_cq, IBV_WC_SUCCESS, id));
    EXPECT_EQ(box.memory.at(1024 * (id + 1) + header_size, 8), box.memory.at(0, 8));
  }
  EXPECT_EQ(resize(srq, 1), 0);
}

TEST(an_srq, gets_back_the_slots_that_an_overrun_dropped) {
  constexpr std::uint32_t depth = 4;
  device const nic;
  auto const srq = nic.make_srq(depth);
  endpoint a(nic);
  endpoint b(nic, {.cq_size = 1, .srq = srq.get()});
  join(a, b);
  for (std::uint32_t id = 0; id < depth; ++id) post_shared(srq, {}, id);
  ASSERT_EQ(post_chain(a, std::vector<request>(depth, {.flags = 0})).first, 0);
  ASSERT_TRUE(nic.event(IBV_EVENT_CQ_ERR));
  b.qp.reset();
  for (std::uint32_t id = 0; id < depth; ++id) EXPECT_NO_THROW(post_shared(srq, {}, id));
}

TEST(srqs, are_as_many_as_advertised) {
  device const nic;
  std::vector<owned<ibv_srq>> all(static_cast<std::size_t>(nic.limits.max_srq));
  for (auto &each : all) each = nic.make_srq(1);
  EXPECT_THROW(nic.make_srq(1), std::system_error);
}

using stale = two_ends;

TEST_F(stale, handles_give_errors_on_the_data_path) {
  auto *qp = a.qp.get();
  auto *cq = a.send_cq.get();
  a.qp.reset();
  a.send_cq.reset();
  auto work = request{}.native();
  ibv_send_wr *bad = nullptr;
  ibv_wc entry{};
  EXPECT_EQ(ibv_post_send(qp, &work, &bad), EINVAL);
  EXPECT_LT(ibv_poll_cq(cq, 1, &entry), 0);
  EXPECT_EQ(ibv_req_notify_cq(cq, 0), EINVAL);
  EXPECT_EQ(ibv_destroy_qp(qp), EINVAL);
}

TEST_F(stale, address_handles_are_refused) {
  mailbox box(nic);
  auto const letter = box.letter(box.self.qpn);
  box.handle.reset();
  EXPECT_EQ(box.try_post(letter), EINVAL);
}

}  // namespace
}  // namespace verbs
