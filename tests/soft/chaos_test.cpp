#include "soft/launch.h"

namespace verbs {
namespace {

constexpr int chaotic_rounds = 200;

// Reads a word and writes it on. Gives how often the write took the buffer's old bytes.
int stale_forwards(unsigned write_flags) {
  circuit both;
  int stale = 0;
  for (int round = 0; round < chaotic_rounds; ++round) {
    both.a.memory.word() = 0;
    both.b.memory.word() = ~std::uint64_t{0};
    post_chain(both.a,
               {{IBV_WR_RDMA_READ, {both.a.memory.local(0, 8)}, both.b.memory.remote(), 1},
                {IBV_WR_RDMA_WRITE, {both.a.memory.local(0, 8)}, both.b.memory.remote(8), 2, write_flags}});
    EXPECT_TRUE(completes(both.a.send_cq, IBV_WC_SUCCESS, 1));
    EXPECT_EQ(both.a.memory.word(), ~std::uint64_t{0});
    EXPECT_TRUE(completes(both.a.send_cq, IBV_WC_SUCCESS, 2));
    stale += both.b.memory.at(8, 8) == bytes(8, 0) ? 1 : 0;
  }
  return stale;
}

TEST(chaos, lets_a_request_pass_a_read_unless_it_is_fenced) {
  relaunched({"--chaos", "1"}, [] {
    EXPECT_GT(stale_forwards(IBV_SEND_SIGNALED), 0);
    EXPECT_EQ(stale_forwards(IBV_SEND_SIGNALED | IBV_SEND_FENCE), 0);
  });
}

TEST(chaos, waits_out_the_rnr_timer) {
  relaunched({"--chaos", "1"}, [] {
    device const nic;
    endpoint a(nic);
    endpoint b(nic);
    b.attr.min_rnr_timer = 0;
    join(a, b);
    auto const start = std::chrono::steady_clock::now();
    a.post({});
    // Chaos lets fewer chances than these pass, so the send then has met the empty queue.
    for (int chance = 0; chance < 16; ++chance)
      must(ibv_req_notify_cq(a.send_cq.get(), 0), "ibv_req_notify_cq");
    EXPECT_TRUE(quiet(a.send_cq));
    b.receive();
    EXPECT_TRUE(completes(a.send_cq));
    EXPECT_GE(std::chrono::steady_clock::now() - start, 655ms);
  });
}

TEST(chaos, runs_no_request_inside_its_post) {
  relaunched({"--chaos", "1"}, [] {
    circuit both;
    int early = 0;
    for (int round = 1; round <= chaotic_rounds; ++round) {
      both.a.memory.word() = static_cast<std::uint64_t>(round);
      both.a.post(both.write());
      early += std::atomic_ref(both.b.memory.word()) == both.a.memory.word() ? 1 : 0;
      ASSERT_TRUE(completes(both.a.send_cq));
    }
    EXPECT_LT(early, chaotic_rounds / 4);  // The device's thread may run one before we look.
  });
}

}  // namespace
}  // namespace verbs
