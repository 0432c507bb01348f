#include <sstream>

#include "soft/launch.h"
#include "verbs/datagram.h"

namespace verbs {
namespace {

using fault = either_way;
INSTANTIATE_TEST_SUITE_P(by, fault, either_way::ways(), either_way::name);

ibv_port_state port_state(device const &nic) {
  ibv_port_attr link{};
  must(ibv_query_port(nic.context.get(), port, &link), "ibv_query_port");
  return link.state;
}

TEST_P(fault, fails_only_the_call_that_it_names) {
  with("fault", {"fail=ibv_alloc_pd:2", "fail=ibv_alloc_pd:4"}, [] {
    auto const context = device::open();
    for (int const expected : {0, EIO, 0, EIO, 0}) EXPECT_EQ(refusal(ibv_alloc_pd(context.get())), expected);
  });
}

TEST_P(fault, holds_completions_until_it_is_cleared) {
  with("fault", {"hold-completions"}, [] {
    circuit const both;
    both.a.post(both.write());
    EXPECT_TRUE(quiet(both.a.send_cq));
    support::soft_control("clear", "hold-completions");
    EXPECT_TRUE(completes(both.a.send_cq));
  });
}

TEST_P(fault, drops_the_link_and_leaves_the_port_active) {
  with("fault", {"drop-link"}, [] {
    circuit const both;
    EXPECT_EQ(both.a.run(both.write()), IBV_WC_RETRY_EXC_ERR);
    EXPECT_TRUE(both.b.memory.untouched());
    EXPECT_EQ(port_state(both.nic), IBV_PORT_ACTIVE);
  });
}

TEST_P(fault, takes_the_port_down_until_it_is_cleared) {
  with("fault", {"port-down"}, [] {
    circuit const both;
    EXPECT_EQ(port_state(both.nic), IBV_PORT_DOWN);
    EXPECT_EQ(both.a.run(both.write()), IBV_WC_RETRY_EXC_ERR);
    support::soft_control("clear", "port-down");
    EXPECT_TRUE(both.nic.event(IBV_EVENT_PORT_ACTIVE));
    EXPECT_EQ(port_state(both.nic), IBV_PORT_ACTIVE);
  });
}

TEST_P(fault, keeps_to_its_window) {
  with("fault", {"hold-completions@0-30", "port-down@4000000"}, [] {
    circuit const both;
    EXPECT_EQ(both.a.run(both.write()), IBV_WC_SUCCESS);
    EXPECT_EQ(port_state(both.nic), IBV_PORT_ACTIVE);
  });
}

TEST_P(fault, of_chaos_delays_requests_and_completions_but_keeps_their_order) {
  with("chaos", {"7"}, [] {
    circuit both;
    int late_requests = 0;
    int late_completions = 0;
    for (std::uint64_t id = 0; id < 200; id += 2) {
      both.b.receive({both.b.memory.local(0, 8)}, id);
      both.a.memory.word() = id;
      both.a.post({.local = {both.a.memory.local(0, 8)}, .id = id});
      ibv_wc wc{};
      if (ibv_poll_cq(both.b.recv_cq.get(), 1, &wc) == 0) {
        ++late_requests;
        ASSERT_TRUE(completes(both.b.recv_cq, IBV_WC_SUCCESS, id));
      }
      EXPECT_EQ(both.b.memory.word(), id);
      bool const trails = ibv_poll_cq(both.a.send_cq.get(), 1, &wc) == 0;
      late_completions += trails ? 1 : 0;
      both.a.post({.opcode = IBV_WR_RDMA_WRITE, .id = id + 1});
      if (trails) wc = next(both.a.send_cq);
      EXPECT_EQ(wc.wr_id, id);
      ASSERT_TRUE(completes(both.a.send_cq, IBV_WC_SUCCESS, id + 1));
    }
    EXPECT_GT(late_requests, 0);
    EXPECT_GT(late_completions, 0);
  });
}

TEST_P(fault, of_chaos_wakes_a_sleeper_for_nothing) {
  with("chaos", {"7"}, [] {
    device const nic;
    auto const channel = own(ibv_create_comp_channel(nic.context.get()));
    auto const cq = nic.make_cq(1, channel.get());
    must(ibv_req_notify_cq(cq.get(), 0), "ibv_req_notify_cq");
    EXPECT_TRUE(readable(channel->fd));
  });
}

struct live_fault : testing::Test {
  live_fault() { join(a, b); }

  device nic;
  owned<ibv_comp_channel> channel = own(ibv_create_comp_channel(nic.context.get()));
  endpoint a{nic, {.channel = channel.get()}};
  endpoint b{nic};
};

TEST_F(live_fault, on_the_port_starts_and_ends_by_itself_with_an_event_each) {
  support::soft_fault const down("port-down@0-500");
  EXPECT_TRUE(nic.event(IBV_EVENT_PORT_ERR));
  EXPECT_TRUE(nic.event(IBV_EVENT_PORT_ACTIVE));
}

TEST_F(live_fault, on_the_link_is_survived_within_the_retries) {
  {
    support::soft_fault const dropped("drop-link");
    a.post({IBV_WR_RDMA_WRITE});
    EXPECT_TRUE(quiet(a.send_cq));
  }
  EXPECT_TRUE(completes(a.send_cq));
}

TEST_F(live_fault, on_the_link_loses_datagrams) {
  mailbox const box(nic);
  box.expect_letter();
  support::soft_fault const dropped("drop-link");
  EXPECT_EQ(box.run(box.letter(box.self.qpn)), IBV_WC_SUCCESS);
  EXPECT_TRUE(quiet(box.recv_cq));
}

TEST_F(live_fault, that_held_a_completion_wakes_the_sleeper_when_it_ends) {
  {
    support::soft_fault const held("hold-completions");
    a.post({IBV_WR_RDMA_WRITE});
    must(ibv_req_notify_cq(a.send_cq.get(), 0), "ibv_req_notify_cq");
    EXPECT_FALSE(readable(channel->fd, moment));
  }
  EXPECT_TRUE(readable(channel->fd));
}

TEST_F(live_fault, of_chaos_keeps_no_event_back_when_it_ends) {
  for (int seed = 0; seed < 16; ++seed) {
    must(ibv_req_notify_cq(a.send_cq.get(), 0), "ibv_req_notify_cq");
    support::soft_control("chaos", std::to_string(seed).c_str());
    a.post({IBV_WR_RDMA_WRITE});
    support::soft_control("chaos", "off");
    ASSERT_TRUE(readable(channel->fd));
    ibv_cq *cq = nullptr;
    void *tag = nullptr;
    must(ibv_get_cq_event(channel.get(), &cq, &tag), "ibv_get_cq_event");
    ibv_ack_cq_events(cq, 1);
    ASSERT_TRUE(completes(a.send_cq));
  }
}

TEST_F(live_fault, in_a_post_accepts_half_of_the_chain) {
  support::soft_fault const failing("fail=ibv_post_send:1");
  std::vector<request> chain(4, {IBV_WR_RDMA_WRITE});
  chain[1].id = 1;
  EXPECT_EQ(post_chain(a, chain), std::pair(EIO, std::size_t{2}));
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_SUCCESS, 0));
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_SUCCESS, 1));
  EXPECT_TRUE(quiet(a.send_cq));
}

TEST_F(live_fault, that_has_not_struck_is_counted_when_cleared) {
  support::soft_control("fault", "fail=ibv_query_qp:1");
  support::soft_control("fault", "fail=ibv_query_qp:9");
  EXPECT_THROW(a.state(), std::system_error);
  EXPECT_EQ(support::soft_control("clear", "fail"), 1);
}

// Calls each verb that can be failed at least once. A failed destruction is tried again.
void use_every_verb() {
  auto const destroy = [](auto &object, auto verb) {
    must(verb(object.get()), "destroy");
    (void)object.release();
  };
  device nic;
  auto channel = own(ibv_create_comp_channel(nic.context.get()));
  auto srq = nic.make_srq(1);
  ibv_srq_attr sizes{};
  must(ibv_query_srq(srq.get(), &sizes), "ibv_query_srq");
  must(ibv_modify_srq(srq.get(), &sizes, IBV_SRQ_LIMIT), "ibv_modify_srq");
  post_shared(srq, {}, 0);
  mailbox box(nic, {.channel = channel.get()});
  must(ibv_resize_cq(box.send_cq.get(), 8), "ibv_resize_cq");
  must(ibv_req_notify_cq(box.send_cq.get(), 0), "ibv_req_notify_cq");
  box.expect_letter();
  box.post(box.letter(box.self.qpn));
  EXPECT_EQ(box.state(), IBV_QPS_RTS);
  ibv_cq *cq = nullptr;
  void *tag = nullptr;
  must(ibv_get_cq_event(channel.get(), &cq, &tag), "ibv_get_cq_event");
  ibv_ack_cq_events(cq, 1);
  ibv_wc wc{};
  must(std::max(0, -ibv_poll_cq(cq, 1, &wc)), "ibv_poll_cq");
  must(ibv_rereg_mr(box.memory.mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                    IBV_ACCESS_ON_DEMAND),
       "ibv_rereg_mr");
  auto range = box.memory.local(0, 8);
  must(ibv_advise_mr(nic.pd.get(), IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &range, 1), "ibv_advise_mr");
  auto window = own(ibv_alloc_mw(nic.pd.get(), IBV_MW_TYPE_1));
  destroy(window, ibv_dealloc_mw);
  must(ibv_attach_mcast(box.qp.get(), &group_gid, group_lid), "ibv_attach_mcast");
  if (int const error = ibv_detach_mcast(box.qp.get(), &group_gid, group_lid); error != 0) {
    must(ibv_detach_mcast(box.qp.get(), &group_gid, group_lid), "ibv_detach_mcast");
    must(error, "ibv_detach_mcast");
  }
  support::soft_fault const down("port-down");
  EXPECT_TRUE(nic.event(IBV_EVENT_PORT_ERR));
  destroy(box.handle, ibv_destroy_ah);
  destroy(box.qp, ibv_destroy_qp);
  destroy(box.send_cq, ibv_destroy_cq);
  box.recv_cq.reset();
  destroy(box.memory.mr, ibv_dereg_mr);
  destroy(srq, ibv_destroy_srq);
  destroy(channel, ibv_destroy_comp_channel);
  destroy(nic.pd, ibv_dealloc_pd);
}

TEST(every_listed_verb, can_be_failed) {
  std::istringstream listing(verbena_run({"--fault", "fail=none:1", "true"}).output);
  int verbs = 0;
  for (std::string word; listing >> word;) {
    if (!word.starts_with("ibv_")) continue;
    ++verbs;
    support::soft_fault const failing("fail=" + word.substr(0, word.find(',')) + ":1");
    EXPECT_THROW(use_every_verb(), std::runtime_error) << word;
  }
  EXPECT_GT(verbs, 0);
  EXPECT_NO_THROW(use_every_verb());
}

}  // namespace
}  // namespace verbs
