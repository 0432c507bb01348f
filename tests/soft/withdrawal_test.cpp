// Keys that go away, or change, while other work goes on.

#include <future>

#include "soft/stumbling_block.h"
#include "verbs/area.h"
#include "verbs/window.h"

namespace verbs {
namespace {

TEST(deregistration, does_not_wait_for_writes_through_a_window_that_began_after_it) {
  support::child initiator([](support::line &parent) {
    device const far;
    endpoint a(far);
    stumbling_block const source(far, parent);
    meet(a, parent);
    request const write{IBV_WR_RDMA_WRITE, {source.across()}, parent.get<ibv_sge>()};
    auto *const second_half = reinterpret_cast<void *>(source.across().addr + stumbling_block::length / 2);
    a.post(write);
    must(mprotect(second_half, stumbling_block::length / 2, PROT_NONE), "mprotect");
    a.post(write);
    parent.wait();
  });
  device const nic;
  area const place("memfd");
  region const lent(nic.pd.get(), place.view, bindable);
  auto const window = own(ibv_alloc_mw(nic.pd.get(), IBV_MW_TYPE_2));
  endpoint b(nic);
  meet(b, initiator);
  ASSERT_EQ(bind_window(b, window, lent, 0, area_size).status, IBV_WC_SUCCESS);
  initiator.put(ibv_sge{lent.remote().addr, 0, window->rkey});
  initiator.wait();

  buffer unrelated(nic.pd.get());
  auto range = unrelated.local(0, 1);
  auto done = std::async(std::launch::async, [&] { unrelated.mr.reset(); });
  // Once its key is unknown, the deregistration is waiting for the first write.
  EXPECT_TRUE(eventually(
      [&] { return ibv_advise_mr(nic.pd.get(), IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &range, 1) == ENOENT; }));
  std::this_thread::sleep_for(5 * moment);
  initiator.signal();
  initiator.wait();
  EXPECT_EQ(done.wait_for(patience), std::future_status::ready);
  initiator.kill();
}

using reregistration = connected;

TEST_F(reregistration, never_leaves_a_window_on_the_old_memory) {
  // Registering it faults in its pages, which gives the bind time to come in between.
  constexpr std::size_t size = 16 << 20;
  auto const elsewhere = std::make_unique_for_overwrite<std::uint8_t[]>(size);
  buffer const lent(nic.pd.get(), bindable);
  auto const window = own(ibv_alloc_mw(nic.pd.get(), IBV_MW_TYPE_2));
  auto moved = std::async(std::launch::async, [&] {
    return ibv_rereg_mr(lent.mr.get(), IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, elsewhere.get(), size, 0);
  });
  std::this_thread::sleep_for(1ms);
  bool const bound = bind_window(b, window, lent, 0, 64).status == IBV_WC_SUCCESS;
  EXPECT_NE(moved.get() == 0, bound);
}

TEST(a_shared_receive, outlives_an_unreliable_write_that_was_dropped_at_a_hole) {
  support::child initiator([](support::line &parent) {
    device const far;
    endpoint a(far, {.type = IBV_QPT_UC});
    meet(a, parent);
    EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE_WITH_IMM, {a.memory.local(0, 8)}, parent.get<ibv_sge>()}),
              IBV_WC_SUCCESS);
    EXPECT_EQ(a.run({IBV_WR_SEND, {a.memory.local(0, 8)}}), IBV_WC_SUCCESS);
  });
  device const nic;
  auto const srq = nic.make_srq(2);
  endpoint b(nic, {.type = IBV_QPT_UC, .srq = srq.get()});
  // Nothing is ever mapped this low.
  region const hole(nic.pd.get(), {reinterpret_cast<std::uint8_t *>(8), 8},
                    full_access | IBV_ACCESS_ON_DEMAND);
  post_shared(srq, b.memory.local(0, 8), 1);
  post_shared(srq, b.memory.local(8, 8), 2);
  meet(b, initiator);
  initiator.put(hole.remote());
  EXPECT_TRUE(completes(b.recv_cq, IBV_WC_SUCCESS, 1));
  EXPECT_TRUE(initiator.passed());
}

}  // namespace
}  // namespace verbs
