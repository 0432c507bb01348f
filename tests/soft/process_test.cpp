#include <fstream>

#include "soft/launch.h"
#include "soft/lender.h"
#include "verbs/datagram.h"

namespace verbs {
namespace {

struct a_forked_child : testing::Test {
  void TearDown() override { write_read_and_add(a, target); }

  lender peer{"heap"};
  device nic;
  endpoint a{nic};
  ibv_sge target = peer.connect(a);
};

TEST_F(a_forked_child, may_exit) {
  support::child forked([](support::line &) { std::exit(0); });
  EXPECT_TRUE(forked.passed());
}

TEST_F(a_forked_child, may_crash) {
  support::child forked([](support::line &) {
    prctl(PR_SET_DUMPABLE, 0);
    std::abort();
  });
  EXPECT_FALSE(forked.passed());
}

TEST_F(a_forked_child, may_destroy_what_it_inherited) {
  support::child forked([&](support::line &) {
    a.qp.reset();
    a.memory.mr.reset();
    a.send_cq.reset();
    a.recv_cq.reset();
    nic.pd.reset();
    nic.context.reset();
  });
  EXPECT_TRUE(forked.passed());
}

TEST_F(a_forked_child, cannot_use_what_it_inherited) {
  support::child forked([&](support::line &) {
    ibv_wc wc{};
    EXPECT_EQ(a.try_post({}), EINVAL);
    EXPECT_EQ(a.try_receive(), EINVAL);
    EXPECT_LT(ibv_poll_cq(a.send_cq.get(), 1, &wc), 0);
    EXPECT_EQ(a.try_move(IBV_QPS_ERR, IBV_QP_STATE), EINVAL);
  });
  EXPECT_TRUE(forked.passed());
}

TEST_F(a_forked_child, can_open_the_device_afresh_and_connect_to_its_parent) {
  lender const forked("heap");
  endpoint second(nic);
  write_read_and_add(second, forked.connect(second));
}

TEST_F(a_forked_child, has_a_pinning_budget_of_its_own) {
  support::child forked([](support::line &) {
    support::soft_control("limit", "pinned_bytes=20K");
    device const fresh;
    EXPECT_NO_THROW(buffer(fresh.pd.get()));
  });
  EXPECT_TRUE(forked.passed());
}

struct footprint {
  static std::ptrdiff_t count(char const *folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  }
  static int count_shared_mappings() {
    int found = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);)
      found += line.find("/memfd:") != std::string::npos ? 1 : 0;
    return found;
  }
  // A thread that was joined just before may still have been listed then.
  bool is_back_to(footprint const &before) const {
    return descriptors == before.descriptors && threads <= before.threads && mappings == before.mappings;
  }

  std::ptrdiff_t descriptors = count("/proc/self/fd");
  std::ptrdiff_t threads = count("/proc/self/task");
  int mappings = count_shared_mappings();
};

testing::AssertionResult returns_to(footprint const &before) {
  if (eventually([&] { return footprint().is_back_to(before); })) return testing::AssertionSuccess();
  footprint const now;
  return testing::AssertionFailure() << now.descriptors - before.descriptors << " descriptors, "
                                     << now.threads - before.threads << " threads and "
                                     << now.mappings - before.mappings << " mappings are left";
}

void use_a_peer_until_it_is_killed(device const &nic) {
  lender const peer("memfd");
  auto const channel = own(ibv_create_comp_channel(nic.context.get()));
  endpoint a(nic, {.channel = channel.get()});
  write_read_and_add(a, peer.connect(a));
  mailbox const sender(nic);
  EXPECT_EQ(sender.run(sender.letter(a.attr.dest_qp_num)), IBV_WC_SUCCESS);
}

TEST(nothing_is_left, of_a_closed_device) {
  std::thread([] {}).join();  // ThreadSanitizer starts a thread of its own along with the first.
  footprint const before;
  use_a_peer_until_it_is_killed(device());
  EXPECT_TRUE(returns_to(before));
}

TEST(nothing_is_left, of_objects_that_were_open_when_the_device_closed) {
  std::thread([] {}).join();
  area const place("memfd");
  footprint const before;
  auto context = device::open();
  ASSERT_NE(ibv_reg_mr(ibv_alloc_pd(context.get()), place.view.data(), area_size, full_access), nullptr);
  ASSERT_NE(ibv_create_cq(context.get(), 1, nullptr, ibv_create_comp_channel(context.get()), 0), nullptr);
  context.reset();
  EXPECT_TRUE(returns_to(before));
}

TEST(nothing_is_left, of_killed_peers) {
  device const nic;
  endpoint const claims_numbers(nic);
  footprint const before;
  for (int count = 0; count < 5; ++count) use_a_peer_until_it_is_killed(nic);
  EXPECT_TRUE(returns_to(before));
}

TEST(nothing_is_left, of_memory_that_a_live_peer_has_deregistered) {
  support::child const peer([](support::line &parent) {
    device const nic;
    endpoint b(nic);
    area const place("memfd");
    region lent(nic.pd.get(), place.view);
    meet(b, parent);
    parent.put(lent.remote());
    parent.wait();
    lent.mr.reset();
    parent.wait();
  });
  device const nic;
  endpoint a(nic);
  meet(a, peer);
  ASSERT_EQ(a.run({IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
  int const before = footprint::count_shared_mappings();
  write_read_and_add(a, peer.get<ibv_sge>());
  EXPECT_EQ(footprint::count_shared_mappings(), before + 1);
  peer.signal();
  EXPECT_TRUE(eventually([&] { return footprint::count_shared_mappings() == before; }))
      << footprint::count_shared_mappings() - before << " are left";
}

}  // namespace
}  // namespace verbs
