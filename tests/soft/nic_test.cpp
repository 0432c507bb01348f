#include <gmock/gmock.h>

#include "soft/launch.h"
#include "verbs/datagram.h"

namespace verbs {
namespace {

using testing::HasSubstr;

using nic_model = either_way;
INSTANTIATE_TEST_SUITE_P(by, nic_model, either_way::ways(), either_way::name);

// Every model can make this.
qp_options const modest{.cap = {16, 16, 1, 1, 0}};

ibv_qp *try_qp(device const &nic, owned<ibv_cq> const &cq, ibv_qp_cap sizes, ibv_qp_type type = IBV_QPT_RC) {
  ibv_qp_init_attr init{nullptr, cq.get(), cq.get(), nullptr, sizes, type};
  return ibv_create_qp(nic.pd.get(), &init);
}

bool raises_last_wqe_event() {
  device const nic;
  auto const srq = nic.make_srq(1);
  endpoint end(nic, {.cap = modest.cap, .srq = srq.get()});
  end.move(IBV_QPS_INIT);
  end.move(IBV_QPS_ERR);
  return nic.event(IBV_EVENT_QP_LAST_WQE_REACHED, moment).has_value();
}

bool fires_for_a_waiting_entry() {
  device const nic;
  auto const channel = own(ibv_create_comp_channel(nic.context.get()));
  endpoint end(nic, {.cap = modest.cap, .channel = channel.get()});
  end.connect(end.self);
  end.receive();
  end.post({});
  must(ibv_req_notify_cq(end.recv_cq.get(), 0), "ibv_req_notify_cq");
  return readable(channel->fd, moment);
}

ibv_wc datagram_arrival(std::uint8_t service_level) {
  device const nic;
  mailbox box(nic, modest);
  box.attr.ah_attr.sl = service_level;
  box.handle = own(ibv_create_ah(nic.pd.get(), &box.attr.ah_attr));
  box.expect_letter();
  box.post(box.letter(box.self.qpn));
  return next(box.recv_cq);
}

TEST(nic_models, are_listed_with_limits_quirks_and_sources) {
  auto const help = verbena_run({"--nic", "help"});
  EXPECT_EQ(help.exit_code(), 0);
  for (auto const *part : {"connectx: ", "broadcom: ", "intel: ", "minimal: ", "inline_size=96",
                           "providers/irdma", "quirk:   cq->cqe is twice"})
    EXPECT_THAT(help.output, HasSubstr(part));
}

TEST(nic_models, yield_to_a_limit_wherever_that_stands) {
  relaunched({"--limit", "inline_size=128", "--nic", "minimal", "--limit", "cq_resize=1"}, [] {
    device const nic;
    auto const cq = nic.make_cq(1);
    EXPECT_EQ(refusal(try_qp(nic, cq, {1, 1, 1, 1, 128})), 0);
    EXPECT_EQ(ibv_resize_cq(cq.get(), 8), 0);
    EXPECT_EQ(nic.limits.atomic_cap, IBV_ATOMIC_NONE);
  });
}

TEST_P(nic_model, connectx_fires_an_armed_cq_for_a_waiting_entry) {
  with("nic", {"connectx"}, [] { EXPECT_TRUE(fires_for_a_waiting_entry()); });
}

TEST_P(nic_model, connectx_raises_the_last_wqe_event_and_gives_a_datagrams_service_level) {
  with("nic", {"connectx"}, [] {
    EXPECT_TRUE(raises_last_wqe_event());
    EXPECT_EQ(datagram_arrival(5).sl, 5);
  });
}

TEST_P(nic_model, broadcom_refuses_a_qp_without_setting_errno) {
  with("nic", {"broadcom"}, [] {
    device const nic;
    EXPECT_EQ(nic.limits.vendor_id, 0x14e4U);
    EXPECT_EQ(nic.link.link_layer, IBV_LINK_LAYER_ETHERNET);
    auto const cq = nic.make_cq(1);
    errno = EDOM;
    EXPECT_EQ(refusal(try_qp(nic, cq, {1, 1, 1, 1, 97})), EDOM);
    EXPECT_EQ(refusal(try_qp(nic, cq, {1, 1, 7, 1, 0})), EDOM);
    EXPECT_EQ(refusal(try_qp(nic, cq, modest.cap, IBV_QPT_UC)), EDOM);
    EXPECT_EQ(refusal(try_qp(nic, cq, {1, 1, 6, 6, 96})), 0);
  });
}

TEST_P(nic_model, broadcom_advertises_windows_that_it_cannot_make) {
  with("nic", {"broadcom"}, [] {
    device const nic;
    EXPECT_NE(nic.limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B, 0U);
    EXPECT_GT(nic.limits.max_mw, 0);
    EXPECT_EQ(refusal(ibv_alloc_mw(nic.pd.get(), IBV_MW_TYPE_2)), EOPNOTSUPP);
  });
}

TEST_P(nic_model, broadcom_reports_twice_what_a_cq_holds) {
  with("nic", {"broadcom"}, [] {
    circuit const both({.cq_size = 4});
    EXPECT_EQ(both.a.send_cq->cqe, 8);
    for (int posted = 0; posted < 4; ++posted) both.a.post(both.write());
    EXPECT_FALSE(both.nic.event(IBV_EVENT_CQ_ERR, moment));
    both.a.post(both.write());
    EXPECT_TRUE(both.nic.event(IBV_EVENT_CQ_ERR));
  });
}

TEST_P(nic_model, broadcom_loses_a_cq_to_a_refused_resize) {
  with("nic", {"broadcom"}, [] {
    circuit const both;
    EXPECT_EQ(ibv_resize_cq(both.a.send_cq.get(), 512), EOPNOTSUPP);
    EXPECT_TRUE(both.nic.event(IBV_EVENT_CQ_ERR));
    both.a.post(both.write());
    EXPECT_TRUE(quiet(both.a.send_cq));
  });
}

TEST_P(nic_model, broadcom_lacks_the_last_wqe_event_multicast_rereg_and_extended_cqs) {
  with("nic", {"broadcom"}, [] {
    EXPECT_FALSE(raises_last_wqe_event());
    device const nic;
    mailbox const box(nic);
    EXPECT_EQ(ibv_attach_mcast(box.qp.get(), &group_gid, group_lid), EOPNOTSUPP);
    EXPECT_NE(ibv_rereg_mr(box.memory.mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0), 0);
    ibv_cq_init_attr_ex extended{.cqe = 1};
    EXPECT_EQ(ibv_create_cq_ex(nic.context.get(), &extended), nullptr);
  });
}

TEST_P(nic_model, broadcom_puts_the_ip_version_in_a_datagrams_service_level) {
  with("nic", {"broadcom"}, [] {
    support::soft_control("gid", "0=127.0.0.1/v2");
    auto const arrived = datagram_arrival(0);
    EXPECT_EQ(arrived.sl, 2);
    EXPECT_NE(arrived.slid, 0);
  });
}

TEST_P(nic_model, broadcom_cannot_pin_a_read_only_shared_mapping) {
  with("nic", {"broadcom"}, [] {
    device const nic;
    int const file = memfd_create("read-only", MFD_CLOEXEC);
    must(ftruncate(file, 4096), "ftruncate");
    for (auto const &[sharing, error] : {std::pair(MAP_SHARED, EFAULT), std::pair(MAP_PRIVATE, 0)}) {
      void *const mapped = mmap(nullptr, 4096, PROT_READ, sharing, file, 0);
      EXPECT_EQ(refusal(ibv_reg_mr(nic.pd.get(), mapped, 4096, unsigned{IBV_ACCESS_REMOTE_READ})), error);
    }
  });
}

TEST_P(nic_model, intel_has_an_e810s_limits) {
  with("nic", {"intel"}, [] {
    device const nic;
    EXPECT_EQ(nic.limits.vendor_id, 0x8086U);
    EXPECT_EQ(nic.link.link_layer, IBV_LINK_LAYER_ETHERNET);
    auto const cq = nic.make_cq(1);
    EXPECT_EQ(refusal(try_qp(nic, cq, {1, 1, 13, 13, 101})), 0);
    EXPECT_EQ(refusal(try_qp(nic, cq, {1, 1, 1, 1, 102})), EINVAL);
    EXPECT_EQ(refusal(try_qp(nic, cq, modest.cap, IBV_QPT_UC)), EOPNOTSUPP);
    EXPECT_EQ(ibv_resize_cq(cq.get(), 8), EOPNOTSUPP);
    EXPECT_EQ(nic.limits.max_srq, 0);
    ibv_srq_init_attr shared{.attr = {1, 1}};
    EXPECT_EQ(refusal(ibv_create_srq(nic.pd.get(), &shared)), EOPNOTSUPP);
    EXPECT_EQ(nic.limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B, 0U);
    EXPECT_EQ(refusal(ibv_alloc_mw(nic.pd.get(), IBV_MW_TYPE_1)), 0);
    EXPECT_EQ(refusal(ibv_alloc_mw(nic.pd.get(), IBV_MW_TYPE_2)), EOPNOTSUPP);
    EXPECT_GT(datagram_arrival(0).sl, 15);
  });
}

TEST_P(nic_model, intel_never_flushes_a_post_to_the_empty_queue_of_a_qp_that_failed_by_itself) {
  with("nic", {"intel"}, [] {
    circuit both;
    EXPECT_EQ(both.a.run({IBV_WR_RDMA_WRITE, {both.a.memory.local(0, 8)}}), IBV_WC_REM_ACCESS_ERR);
    both.a.post(both.write());
    both.a.receive();
    both.a.move(IBV_QPS_ERR);
    both.a.post(both.write());
    EXPECT_TRUE(quiet(both.a.send_cq));
    EXPECT_TRUE(quiet(both.a.recv_cq));
  });
}

TEST_P(nic_model, intel_flushes_again_once_the_handle_says_that_the_qp_has_failed) {
  with("nic", {"intel"}, [] {
    circuit both;
    both.a.move(IBV_QPS_ERR);
    EXPECT_EQ(both.a.run(both.write()), IBV_WC_WR_FLUSH_ERR);
    both.a.receive();
    EXPECT_TRUE(completes(both.a.recv_cq, IBV_WC_WR_FLUSH_ERR));
  });
}

TEST_P(nic_model, intel_takes_a_reset_for_an_error) {
  with("nic", {"intel"}, [] {
    circuit both;
    both.a.receive();
    both.a.move(IBV_QPS_RESET);
    EXPECT_TRUE(completes(both.a.recv_cq, IBV_WC_WR_FLUSH_ERR));
    EXPECT_EQ(both.a.try_move(IBV_QPS_INIT, mask_for(IBV_QPS_INIT)), EINVAL);
  });
}

TEST_P(nic_model, intel_uses_the_first_entry_of_an_empty_list) {
  with("nic", {"intel"}, [] {
    circuit const both;
    auto stale = both.write();
    auto write = stale.native();
    write.num_sge = 0;
    ibv_send_wr *bad_write = nullptr;
    must(ibv_post_send(both.a.qp.get(), &write, &bad_write), "ibv_post_send");
    EXPECT_TRUE(completes(both.a.send_cq));
    EXPECT_EQ(both.b.memory.at(0, 8), both.a.memory.at(0, 8));

    auto room = both.b.memory.local(8, 8);
    ibv_recv_wr receive{.sg_list = &room};
    ibv_recv_wr *bad_receive = nullptr;
    must(ibv_post_recv(both.b.qp.get(), &receive, &bad_receive), "ibv_post_recv");
    EXPECT_EQ(both.a.run({.local = {both.a.memory.local(0, 8)}}), IBV_WC_SUCCESS);
  });
}

TEST_P(nic_model, minimal_has_nothing_that_is_optional) {
  with("nic", {"minimal"}, [] {
    circuit const both(modest);
    EXPECT_EQ(refusal(try_qp(both.nic, both.a.send_cq, {1, 1, 1, 1, 1})), EINVAL);
    EXPECT_EQ(refusal(ibv_alloc_mw(both.nic.pd.get(), IBV_MW_TYPE_1)), EOPNOTSUPP);
    EXPECT_EQ(ibv_resize_cq(both.a.send_cq.get(), 512), EOPNOTSUPP);
    ibv_srq_attr larger{.max_wr = 2};
    EXPECT_EQ(ibv_modify_srq(both.nic.make_srq(1).get(), &larger, IBV_SRQ_MAX_WR), EINVAL);
    EXPECT_EQ(both.a.run(both.write()), IBV_WC_SUCCESS);
    auto add = both.write();
    add.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
    EXPECT_EQ(both.a.try_post(add), EINVAL);
    EXPECT_FALSE(raises_last_wqe_event());
    EXPECT_FALSE(fires_for_a_waiting_entry());
  });
}

}  // namespace
}  // namespace verbs
