#include "support/process.h"
#include "verbs/area.h"
#include "verbs/differences.h"
#include "verbs/fixture.h"

namespace verbs {
namespace {

constexpr std::array<std::uint8_t, 8> constant{1, 2, 3, 4, 5, 6, 7, 8};

using memory_kind = testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(each, memory_kind, testing::Values("heap", "stack", "memfd"),
                         [](auto const &kind) { return kind.param; });

TEST_P(memory_kind, is_a_target_within_a_process) {
  device const nic;
  area const place(GetParam());
  region const target(nic.pd.get(), place.view);
  endpoint a(nic);
  endpoint b(nic);
  join(a, b);
  write_read_and_add(a, target.remote());
  EXPECT_EQ(target.at(0, area_size), a.memory.at(0, area_size));
}

TEST_P(memory_kind, is_a_target_in_a_stopped_process) {
  support::child peer([](support::line &parent) {
    device const nic;
    area const place(GetParam());
    region const target(nic.pd.get(), place.view);
    endpoint b(nic);
    meet(b, parent);
    parent.put(target.remote());
    EXPECT_TRUE(std::ranges::equal(parent.get<decltype(place.stack)>(), place.view));
  });
  device const nic;
  endpoint a(nic);
  meet(a, peer);
  auto const target = peer.get<ibv_sge>();
  peer.stop();
  write_and_read(a, target);
  // On the soft device, an atomic on private memory is the work of its owner's thread.
  if (GetParam() != "memfd") peer.resume();
  add_one(a, target);
  peer.resume();
  std::array<std::uint8_t, area_size> expected{};
  std::memcpy(expected.data(), a.memory.data(), area_size);
  peer.put(expected);
  EXPECT_TRUE(peer.passed());
}

TEST_P(memory_kind, carries_small_and_large_sends_between_processes) {
  static constexpr std::array sizes{8U, 33U, area_size};
  support::child peer([](support::line &parent) {
    device const nic;
    area const place(GetParam());
    region const into(nic.pd.get(), place.view);
    endpoint b(nic);
    meet(b, parent);
    for (std::uint32_t size : sizes) {
      b.receive({into.local(0, area_size)});
      EXPECT_EQ(next(b.recv_cq).byte_len, size);
      EXPECT_EQ(into.at(0, size), pattern(size, size));
    }
    parent.wait();
  });
  device const nic;
  area const place(GetParam());
  region const from(nic.pd.get(), place.view);
  endpoint a(nic);
  meet(a, peer);
  for (std::uint32_t size : sizes) {
    std::ranges::copy(pattern(size, size), place.view.begin());
    EXPECT_EQ(a.run({.local = {from.local(0, size)}}), IBV_WC_SUCCESS);
  }
  peer.signal();
  EXPECT_TRUE(peer.passed());
}

using constants = connected;

TEST_F(constants, can_be_sent_and_read) {
  region const text(nic.pd.get(), constant, IBV_ACCESS_REMOTE_READ);
  b.receive({b.memory.local(0, 8)});
  a.post({.local = {text.local(0, 8)}, .flags = 0});
  ASSERT_TRUE(completes(b.recv_cq));
  ASSERT_EQ(a.run({IBV_WR_RDMA_READ, {a.memory.local(0, 8)}, text.remote()}), IBV_WC_SUCCESS);
  EXPECT_EQ(a.memory.at(0, 8), text.at(0, 8));
  EXPECT_EQ(b.memory.at(0, 8), text.at(0, 8));
}

TEST(two_processes, one_reads_the_constants_of_the_other) {
  support::child const peer([](support::line &parent) {
    device const nic;
    region const text(nic.pd.get(), constant, IBV_ACCESS_REMOTE_READ);
    endpoint b(nic);
    meet(b, parent);
    parent.put(text.remote());
    parent.wait();
  });
  device const nic;
  endpoint a(nic);
  meet(a, peer);
  ASSERT_EQ(a.run({IBV_WR_RDMA_READ, {a.memory.local(0, 8)}, peer.get<ibv_sge>()}), IBV_WC_SUCCESS);
  EXPECT_TRUE(std::ranges::equal(a.memory.at(0, 8), constant));
}

TEST(two_processes, a_wrong_key_fails_both_and_wakes_the_sleeping_responder) {
  support::child peer([](support::line &parent) {
    device const nic;
    endpoint b(nic);
    meet(b, parent);
    b.receive();
    parent.put(b.memory.remote());
    bool const expected = differs::reports_access_error.on(nic);
    EXPECT_EQ(nic.event(IBV_EVENT_QP_ACCESS_ERR, wait_for(expected)).has_value(), expected);
    EXPECT_TRUE(completes(b.recv_cq, IBV_WC_WR_FLUSH_ERR));
    EXPECT_TRUE(b.memory.untouched());
    parent.wait();
  });
  device const nic;
  endpoint a(nic);
  meet(a, peer);
  auto target = peer.get<ibv_sge>();
  target.lkey ^= 1;
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 8)}, target}), IBV_WC_REM_ACCESS_ERR);
  peer.signal();
  EXPECT_TRUE(peer.passed());
}

TEST(two_processes, a_killed_peer_exhausts_the_retries) {
  support::child peer(lend_memory_to);
  device const nic;
  endpoint a(nic);
  a.be_impatient();
  meet(a, peer);
  auto const target = peer.get<ibv_sge>();
  peer.kill();
  EXPECT_EQ(a.run({IBV_WR_RDMA_READ, {a.memory.local(0, 8)}, target}), IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(a.reaches(IBV_QPS_ERR));
  EXPECT_TRUE(a.memory.untouched());
}

}  // namespace
}  // namespace verbs
