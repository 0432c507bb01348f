#include <future>
#include <random>
#include <set>

#include "soft/lender.h"
#include "soft/stumbling_block.h"
#include "verbs/datagram.h"

namespace verbs {
namespace {

// Its initiator makes three small sends, and then stops in the middle of a large one. The CQ has just
// room for all four.
struct mid_copy : testing::TestWithParam<std::string> {
  static constexpr std::uint32_t depth = 4;

  mid_copy() {
    meet(b, initiator);
    for (std::uint64_t id = 0; id < depth; ++id) {
      auto const into = target.local(id + 1 < depth ? 4096 : 0, 4096);
      if (srq) {
        post_shared(srq, into, id);
      } else {
        b.receive({into}, id);
      }
    }
    initiator.signal();
    initiator.wait();
  }

  void take_small_sends() const {
    for (std::uint64_t id = 0; id + 1 < depth; ++id) EXPECT_TRUE(completes(b.recv_cq, IBV_WC_SUCCESS, id));
  }
  bool is_whole() const {
    return target.at(0, stumbling_block::length) == bytes(stumbling_block::length, 0xab);
  }

  template <class Withdraw>
  void expect_to_wait(Withdraw withdraw) {
    auto done = std::async(std::launch::async, withdraw);
    EXPECT_EQ(done.wait_for(moment), std::future_status::timeout);
    initiator.signal();
    done.get();
    EXPECT_TRUE(is_whole());
  }

  support::child initiator{[](support::line &parent) {
    device const far;
    endpoint a(far);
    stumbling_block const source(far, parent);
    meet(a, parent);
    parent.wait();
    for (std::uint32_t count = 1; count < depth; ++count) a.run({});
    a.run({.local = {source.across()}});
    parent.wait();
  }};
  device nic;
  area place{"memfd"};
  region target{nic.pd.get(), place.view};
  owned<ibv_srq> srq = GetParam() == "srq" ? nic.make_srq(depth) : nullptr;
  endpoint b{nic, {.cq_size = depth, .srq = srq.get()}};
};
INSTANTIATE_TEST_SUITE_P(into, mid_copy, testing::Values("qp", "srq"), kind_name);

TEST_P(mid_copy, deregistering_waits) {
  expect_to_wait([&] { target.mr.reset(); });
}

TEST_P(mid_copy, destroying_the_qp_waits) {
  expect_to_wait([&] { b.qp.reset(); });
}

TEST_P(mid_copy, the_receive_is_not_flushed) {
  b.move(IBV_QPS_ERR);
  take_small_sends();
  EXPECT_TRUE(quiet(b.recv_cq));
  initiator.signal();
  EXPECT_TRUE(completes(b.recv_cq, IBV_WC_SUCCESS, depth - 1));
  EXPECT_TRUE(is_whole());
}

TEST_P(mid_copy, other_regions_are_deregistered_at_once) {
  EXPECT_EQ(ibv_dereg_mr(b.memory.mr.release()), 0);
  initiator.kill();
}

TEST_P(mid_copy, a_kill_ends_the_wait) {
  auto done = std::async(std::launch::async, [&] { target.mr.reset(); });
  initiator.kill();
  EXPECT_EQ(done.wait_for(patience), std::future_status::ready);
}

TEST_P(mid_copy, a_kill_leaves_each_receive_one_completion) {
  initiator.kill();
  b.move(IBV_QPS_ERR);
  EXPECT_FALSE(nic.event(IBV_EVENT_CQ_ERR, moment));
  take_small_sends();
  EXPECT_TRUE(completes(b.recv_cq, IBV_WC_WR_FLUSH_ERR, depth - 1));
  EXPECT_TRUE(quiet(b.recv_cq));
}

TEST(a_killed_sender, of_a_datagram_leaves_its_receive_to_the_next) {
  for (bool const shared : {false, true}) {
    support::child sender([](support::line &parent) {
      device const far;
      mailbox const a(far);
      stumbling_block const source(far, parent);
      auto work = a.letter(parent.get<std::uint32_t>());
      a.run(work);
      work.local = {source.across()};
      a.run(work);
    });
    device const nic;
    auto const srq = shared ? nic.make_srq(2) : nullptr;
    mailbox const b(nic, {.srq = srq.get()});
    for (std::uint64_t id = 0; id < 2; ++id) {
      if (shared) post_shared(srq, b.memory.local(0, 4096), id);
      if (!shared) b.expect_letter(4096, id);
    }
    sender.put(b.self.qpn);
    sender.wait();
    sender.kill();
    EXPECT_TRUE(completes(b.recv_cq, IBV_WC_SUCCESS, 0));
    // Until the device has heard of the death, a datagram finds no receive.
    ibv_wc second{};
    EXPECT_TRUE(eventually([&] {
      return b.run(b.letter(b.self.qpn)) == IBV_WC_SUCCESS && ibv_poll_cq(b.recv_cq.get(), 1, &second) == 1;
    }));
    EXPECT_EQ(second.status, IBV_WC_SUCCESS);
    EXPECT_EQ(second.wr_id, 1U);
  }
}

TEST(a_stopped_sender, of_a_datagram_leaves_the_receives_completing_in_order) {
  support::child sender([](support::line &parent) {
    device const far;
    mailbox const a(far);
    stumbling_block const source(far, parent);
    // A first datagram to a process may be sent by the device's thread, which cannot stumble.
    a.run(a.letter(parent.get<std::uint32_t>()));
    auto work = a.letter(parent.get<std::uint32_t>());
    work.local = {source.across()};
    a.run(work);
  });
  device const nic;
  mailbox const bystander(nic);
  sender.put(bystander.self.qpn);
  mailbox const b(nic);
  for (std::uint64_t id = 0; id < 2; ++id)
    b.receive({b.memory.local(4096 * (id + 1), 2048), b.memory.local(4096 * (id + 1) + 2048, 2048)}, id);
  sender.put(b.self.qpn);
  sender.wait();
  ASSERT_EQ(b.run(b.letter(b.self.qpn)), IBV_WC_SUCCESS);
  EXPECT_TRUE(completes(b.recv_cq, IBV_WC_SUCCESS, 0));
  EXPECT_EQ(b.memory.at(4096 + header_size, 8), b.memory.at(0, 8));
  sender.signal();
  EXPECT_TRUE(completes(b.recv_cq, IBV_WC_SUCCESS, 1));
  EXPECT_EQ(b.memory.at(8192 + header_size, stumbling_block::length), bytes(stumbling_block::length, 0xab));
}

TEST(an_atomic, whose_target_leaves_on_seeing_it_still_succeeds) {
  for (int round = 0; round < 20; ++round) {
    support::child target([](support::line &parent) {
      device const far;
      endpoint b(far);
      meet(b, parent);
      std::atomic_ref const word(b.memory.word() = 41);
      parent.put(b.memory.remote());
      while (word == 41) std::this_thread::yield();
    });
    device const nic;
    endpoint a(nic);
    meet(a, target);
    a.post({IBV_WR_ATOMIC_FETCH_AND_ADD, {a.memory.local(0, 8)}, target.get<ibv_sge>()});
    EXPECT_TRUE(target.passed());
    ASSERT_TRUE(completes(a.send_cq));
    EXPECT_EQ(a.memory.word(), 41U);
  }
}

TEST(a_message, that_was_acknowledged_outlives_its_region_whatever_its_size) {
  for (std::uint32_t const size : {8U, 48U, 49U}) {
    device const nic;
    endpoint a(nic);
    endpoint b(nic);
    join(a, b);
    b.receive({b.memory.local(0, 64)});
    ASSERT_EQ(a.run({.local = {a.memory.local(0, size)}}), IBV_WC_SUCCESS);
    b.memory.mr.reset();
    EXPECT_EQ(b.memory.at(0, size), a.memory.at(0, size));
    EXPECT_TRUE(completes(b.recv_cq));
  }
}

// Initiators that share an SRQ, a CQ with no room to spare, and a counter in the target's memory.
struct crowd : testing::TestWithParam<std::string> {
  static constexpr std::uint32_t depth = 16;
  static constexpr std::uint32_t message_size = 64;

  // Never sleeps, so that a kill is likely to find it inside a post.
  static void send_and_add_for_ever(support::line &parent) {
    device const far;
    endpoint a(far);
    meet(a, parent);
    auto const counter = parent.get<ibv_sge>();
    for (std::uint64_t number = 0;; ++number) {
      a.memory.word() = number;
      a.post({.local = {a.memory.local(0, number % 3 == 0 ? message_size : 8)}, .flags = 0});
      a.post({IBV_WR_ATOMIC_FETCH_AND_ADD, {a.memory.local(4096, 8)}, counter});
      ibv_wc wc{};
      while (ibv_poll_cq(a.send_cq.get(), 1, &wc) == 0) std::this_thread::yield();
      ASSERT_EQ(wc.status, IBV_WC_SUCCESS);
    }
  }

  struct member {
    explicit member(crowd &host) : end(host.nic, {.srq = host.srq.get(), .shared_cq = host.cq.get()}) {
      meet(end, process);
      process.put(host.memory.remote(4096));
    }

    support::child process{send_and_add_for_ever};
    endpoint end;
    std::uint64_t received = 0;
  };

  void post(std::uint64_t id) {
    post_shared(srq, memory.local(id * message_size, message_size), id);
    posted.insert(id);
  }

  // Checks one completion, if there is one, and posts its receive again.
  bool serve(member &one, member &other) {
    ibv_wc wc{};
    if (ibv_poll_cq(cq.get(), 1, &wc) == 0) return false;
    EXPECT_EQ(posted.erase(wc.wr_id), 1U);
    auto &sender = wc.qp_num == one.end.self.qpn ? one : other;
    if (wc.status == IBV_WC_SUCCESS) {
      EXPECT_EQ(*reinterpret_cast<std::uint64_t *>(&place.view[wc.wr_id * message_size]), sender.received++);
    } else {
      EXPECT_EQ(wc.status, IBV_WC_WR_FLUSH_ERR);
    }
    post(wc.wr_id);
    return true;
  }

  void serve_until(member const &sender, std::uint64_t count, member &one, member &other) {
    while (sender.received < count) {
      if (!serve(one, other)) std::this_thread::yield();
    }
  }

  void bury(member &killed, member &other) {
    killed.process.kill();
    killed.end.move(IBV_QPS_ERR);
    ASSERT_TRUE(nic.event(IBV_EVENT_QP_LAST_WQE_REACHED));
    for (std::uint32_t count = 0; count < depth; ++count) serve(killed, other);
  }

  device nic;
  area place{GetParam()};
  region memory{nic.pd.get(), place.view};
  owned<ibv_srq> srq = nic.make_srq(depth);
  owned<ibv_cq> cq = nic.make_cq(depth);
  std::set<std::uint64_t> posted;
};
INSTANTIATE_TEST_SUITE_P(on, crowd, mapped_and_private(), kind_name);

TEST_P(crowd, goes_on_when_members_are_killed_at_random) {
  std::mt19937 random(1);
  for (std::uint64_t id = 0; id < depth; ++id) post(id);
  member survivor(*this);
  for (int round = 0; round < 25; ++round) {
    member victim(*this);
    serve_until(victim, 1 + random() % 40, victim, survivor);
    bury(victim, survivor);
    serve_until(survivor, survivor.received + depth + 1, victim, survivor);
  }
  bury(survivor, survivor);

  // No receive has been lost.
  endpoint a(nic);
  endpoint b(nic, {.srq = srq.get()});
  a.attr.rnr_retry = 0;
  join(a, b);
  for (std::uint32_t count = 0; count < depth; ++count) {
    ASSERT_EQ(a.run({}), IBV_WC_SUCCESS);
    EXPECT_EQ(posted.erase(next(b.recv_cq).wr_id), 1U);
  }
}

using cancellation = connected;

TEST_F(cancellation, of_a_thread_waits_until_it_has_left_the_verbs) {
  bool finished = false;
  std::thread([&] {
    pthread_cancel(pthread_self());
    auto *channel = ibv_create_comp_channel(nic.context.get());
    auto work = operation(IBV_WR_RDMA_WRITE);
    work.remote.lkey ^= 1;
    finished = a.try_post(work) == 0 && ibv_destroy_comp_channel(channel) == 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
  }).join();
  EXPECT_TRUE(finished);
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_REM_ACCESS_ERR));
}

TEST(a_destroyed_qp, gives_its_room_back_from_the_middle_of_a_cq) {
  device const nic;
  auto const cq = nic.make_cq(3);
  endpoint stays(nic, {.shared_cq = cq.get()});
  endpoint goes(nic, {.shared_cq = cq.get()});
  for (auto *each : {&stays, &goes}) each->connect(each->self);
  auto const send = [](endpoint const &self, std::uint64_t id) {
    self.receive({self.memory.local(8 * id, 8)}, id);
    ASSERT_EQ(self.run({.local = {self.memory.local(100 + id, 8)}}), IBV_WC_SUCCESS);
  };
  send(stays, 0);
  send(goes, 9);
  send(stays, 1);
  goes.qp.reset();
  send(stays, 2);
  for (std::uint64_t id = 0; id < 3; ++id) {
    ASSERT_TRUE(completes(cq, IBV_WC_SUCCESS, id));
    EXPECT_EQ(stays.memory.at(8 * id, 8), stays.memory.at(100 + id, 8));
  }
}

}  // namespace
}  // namespace verbs
