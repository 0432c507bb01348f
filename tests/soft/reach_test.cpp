#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include <fstream>
#include <list>

#include "soft/lender.h"
#include "verbs/datagram.h"

namespace verbs {
namespace {

// Makes these system calls fail, for this thread and those that it starts.
void deny(std::vector<unsigned> const &calls) {
  std::vector<sock_filter> rules{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (unsigned const call : calls) {
    rules.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    rules.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM));
  }
  rules.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  sock_fprog const program{static_cast<unsigned short>(rules.size()), rules.data()};
  must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
  must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "seccomp");
}

void write_read_and_send(endpoint &a, ibv_sge target) {
  write_and_read(a, target);
  ASSERT_EQ(a.run({.local = {a.memory.local(1, 1000)}}), IBV_WC_SUCCESS);
  ASSERT_EQ(a.run({IBV_WR_RDMA_READ, {a.memory.local(area_size, 1000)}, target}), IBV_WC_SUCCESS);
  EXPECT_EQ(a.memory.at(area_size, 1000), a.memory.at(1, 1000));
}

// The initiator is the target's parent, which even Yama lets attach.
template <class Body>
void reach_stopped_peer(std::string const &kind, std::vector<unsigned> const &denied, Body body) {
  support::child initiator([&](support::line &) {
    lender const peer(kind);
    deny(denied);
    device const nic;
    endpoint a(nic);
    auto const target = peer.connect(a);
    peer.stop();
    body(a, target);
  });
  EXPECT_TRUE(initiator.passed());
}

std::vector<unsigned> all_copying_calls() {
  return {SYS_process_vm_readv, SYS_process_vm_writev, SYS_pread64, SYS_pwrite64};
}

TEST(a_stopped_peer, is_reached_by_mapping_its_shared_memory) {
  reach_stopped_peer("memfd", all_copying_calls(), write_read_and_send);
}

TEST(a_stopped_peer, is_reached_by_attaching) {
  reach_stopped_peer("heap", {SYS_pread64, SYS_pwrite64}, write_read_and_send);
}

TEST(a_stopped_peer, is_reached_by_its_descriptor_where_attaching_is_denied) {
  reach_stopped_peer("heap", {SYS_process_vm_readv, SYS_process_vm_writev}, write_read_and_send);
}

TEST(a_stopped_peer, does_an_atomic_on_its_private_memory_once_it_goes_on) {
  lender const peer("heap");
  device const nic;
  endpoint a(nic);
  a.be_impatient();
  auto const target = peer.connect(a);
  peer.stop();
  request const add{IBV_WR_ATOMIC_FETCH_AND_ADD, {a.memory.local(0, 8)}, target};
  a.post(add);
  for (int count = 0; count < 5; ++count) EXPECT_TRUE(quiet(a.send_cq));
  peer.resume();
  EXPECT_TRUE(completes(a.send_cq));
  ASSERT_EQ(a.run(add), IBV_WC_SUCCESS);
  EXPECT_EQ(a.memory.word(), 1U);
}

TEST(an_early_send, into_an_srq_waits_for_the_descriptor_where_attaching_is_denied) {
  for (int round = 0; round < 10; ++round) {
    support::child target([](support::line &sender) {
      device const nic;
      auto const srq = nic.make_srq(1);
      endpoint b(nic, {.srq = srq.get()});
      post_shared(srq, b.memory.local(0, 1000), 0);
      sender.put(b.self);
      b.connect(sender.get<address>());
      EXPECT_TRUE(completes(b.recv_cq));
    });
    support::child sender([&](support::line &) {
      deny({SYS_process_vm_readv, SYS_process_vm_writev});
      device const nic;
      endpoint a(nic);
      a.connect(target.get<address>());
      a.post({.local = {a.memory.local(0, 1000)}});
      target.put(a.self);
      ibv_wc wc{};
      while (ibv_poll_cq(a.send_cq.get(), 1, &wc) == 0) continue;
      EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
    });
    EXPECT_TRUE(sender.passed());
    EXPECT_TRUE(target.passed());
  }
}

TEST(a_stopped_peer, is_reached_in_no_fourth_way) {
  reach_stopped_peer("heap", all_copying_calls(), [](endpoint &a, ibv_sge target) {
    EXPECT_EQ(a.run({IBV_WR_RDMA_READ, {a.memory.local(0, 8)}, target}), IBV_WC_REM_ACCESS_ERR);
  });
}

TEST(a_stopped_peer, gets_datagrams_without_a_way_into_its_memory) {
  support::child peer([](support::line &parent) {
    device const nic;
    mailbox const b(nic);
    for (int count = 0; count < 2; ++count) b.expect_letter(4096);
    parent.put(b.self.qpn);
    parent.wait();
    for (int count = 0; count < 2; ++count) EXPECT_TRUE(completes(b.recv_cq));
    EXPECT_EQ(b.memory.at(header_size, 4096), pattern(4096, 1));
  });
  support::child sender([](support::line &parent) {
    deny(all_copying_calls());
    device const nic;
    mailbox a(nic);
    auto const to = parent.get<std::uint32_t>();
    EXPECT_EQ(a.run(a.letter(to)), IBV_WC_SUCCESS);
    parent.signal();
    parent.wait();
    std::ranges::copy(pattern(4096, 1), a.memory.data());
    EXPECT_EQ(a.run(a.letter(to, 4096)), IBV_WC_SUCCESS);
  });
  sender.put(peer.get<std::uint32_t>());
  sender.wait();
  peer.stop();
  sender.signal();
  EXPECT_TRUE(sender.passed());
  peer.resume();
  peer.signal();
  EXPECT_TRUE(peer.passed());
}

TEST(a_peer, is_reached_after_its_main_thread_has_ended) {
  support::child const peer([](support::line &parent) {
    device const nic;
    endpoint b(nic);
    meet(b, parent);
    parent.put(b.memory.remote());
    syscall(SYS_exit, 0);
  });
  device const nic;
  endpoint a(nic);
  meet(a, peer);
  auto const target = peer.get<ibv_sge>();
  ASSERT_TRUE(eventually([&] {
    std::string status;
    std::getline(std::ifstream("/proc/" + std::to_string(peer.pid()) + "/stat"), status);
    return status.find(") Z") != std::string::npos;
  }));
  write_read_and_add(a, target);
}

TEST(a_remapped_address, leads_to_the_new_pages) {
  static constexpr std::uint8_t rounds = 4;
  support::child peer([](support::line &parent) {
    device const nic;
    endpoint b(nic);
    meet(b, parent);
    area const place("memfd");
    region const first(nic.pd.get(), place.view);
    for (std::uint8_t round = 1; round <= rounds; ++round) {
      support::line const file(memfd_create("new pages", MFD_CLOEXEC));
      must(ftruncate(file.fd(), 2 * area_size), "ftruncate");
      int const flags = MAP_FIXED | (round == 3 ? MAP_PRIVATE : MAP_SHARED);
      ASSERT_EQ(mmap(place.mapping, 2 * area_size, PROT_READ | PROT_WRITE, flags, file.fd(), 0),
                place.mapping);
      place.view[0] = round;
      region const again(nic.pd.get(), place.view);
      parent.put(again.remote());
      parent.wait();
    }
  });
  device const nic;
  endpoint a(nic);
  meet(a, peer);
  for (std::uint8_t round = 1; round <= rounds; ++round) {
    ASSERT_EQ(a.run({IBV_WR_RDMA_READ, {a.memory.local(0, 1)}, peer.get<ibv_sge>()}), IBV_WC_SUCCESS);
    EXPECT_EQ(*a.memory.data(), round);
    peer.signal();
  }
  EXPECT_TRUE(peer.passed());
}

using atomics = testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(on, atomics, mapped_and_private(), kind_name);

TEST_P(atomics, from_several_processes_lose_no_update) {
  static constexpr std::uint64_t additions = 3000;
  auto const add = [](endpoint const &a, ibv_sge target) {
    for (std::uint64_t count = 0; count < additions; ++count)
      ASSERT_EQ(a.run({IBV_WR_ATOMIC_FETCH_AND_ADD, {a.memory.local(0, 8)}, target}), IBV_WC_SUCCESS);
  };
  std::list<support::child> adders;
  for (int count = 0; count < 3; ++count) {
    adders.emplace_back([&](support::line &parent) {
      device const nic;
      endpoint a(nic);
      meet(a, parent);
      add(a, parent.get<ibv_sge>());
    });
  }
  device const nic;
  area const place(GetParam());
  region const counter(nic.pd.get(), place.view);
  std::list<endpoint> ends;
  for (auto const &adder : adders) meet(ends.emplace_back(nic), adder);
  endpoint self(nic);
  self.connect(self.self);
  for (auto const &adder : adders) adder.put(counter.remote());
  add(self, counter.remote());
  for (auto &adder : adders) EXPECT_TRUE(adder.passed());
  EXPECT_EQ(*reinterpret_cast<std::uint64_t const *>(place.view.data()), 4 * additions);
}

TEST(sleepers, in_two_processes_lose_no_wake_up) {
  auto const play = [](support::line const &other) {
    device const nic;
    auto const channel = own(ibv_create_comp_channel(nic.context.get()));
    endpoint self(nic, {.channel = channel.get()});
    meet(self, other);
    for (int round = 0; round < 2000; ++round) {
      self.receive();
      self.post({});
      for (auto *cq : {self.recv_cq.get(), self.send_cq.get()}) {
        ibv_wc wc{};
        while (ibv_req_notify_cq(cq, 0) == 0 && ibv_poll_cq(cq, 1, &wc) == 0) {
          ASSERT_TRUE(readable(channel->fd));
          ibv_cq *woken = nullptr;
          void *tag = nullptr;
          must(ibv_get_cq_event(channel.get(), &woken, &tag), "ibv_get_cq_event");
          ibv_ack_cq_events(woken, 1);
        }
        ASSERT_EQ(wc.status, IBV_WC_SUCCESS);
      }
    }
    other.signal();
    other.wait();
  };
  support::child peer(play);
  play(peer);
  EXPECT_TRUE(peer.passed());
}

}  // namespace
}  // namespace verbs
