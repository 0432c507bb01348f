// What only this device can show of windows, re-registration and on-demand paging.

#include <future>

#include "soft/launch.h"
#include "soft/stumbling_block.h"
#include "verbs/area.h"
#include "verbs/window.h"

namespace verbs {
namespace {

// Its initiator stops in the middle of a write through a window.
struct mid_window : testing::Test {
  mid_window() {
    meet(b, initiator);
    EXPECT_EQ(bind_window(b, window, lent, 0, area_size).status, IBV_WC_SUCCESS);
    initiator.put(ibv_sge{lent.remote().addr, 0, window->rkey});
    initiator.wait();
  }
  bool is_whole() const {
    return lent.at(0, stumbling_block::length) == bytes(stumbling_block::length, 0xab);
  }

  support::child initiator{[](support::line &parent) {
    device const far;
    endpoint a(far);
    stumbling_block const source(far, parent);
    meet(a, parent);
    a.run({IBV_WR_RDMA_WRITE, {source.across()}, parent.get<ibv_sge>()});
    parent.wait();
  }};
  device nic;
  area place{"memfd"};
  region lent{nic.pd.get(), place.view, bindable};
  owned<ibv_mw> window = own(ibv_alloc_mw(nic.pd.get(), IBV_MW_TYPE_2));
  endpoint b{nic};
};

TEST_F(mid_window, an_invalidation_completes_only_after_the_copy) {
  b.post(invalidation(window->rkey));
  EXPECT_TRUE(quiet(b.send_cq));
  initiator.signal();
  EXPECT_TRUE(completes(b.send_cq));
  EXPECT_TRUE(is_whole());
}

TEST_F(mid_window, an_invalidation_does_not_wait_for_the_dead) {
  b.post(invalidation(window->rkey));
  initiator.kill();
  EXPECT_TRUE(completes(b.send_cq));
}

TEST_F(mid_window, deallocating_waits) {
  auto done = std::async(std::launch::async, [&] { window.reset(); });
  EXPECT_EQ(done.wait_for(moment), std::future_status::timeout);
  initiator.signal();
  done.get();
  EXPECT_TRUE(is_whole());
}

using keys = connected;

TEST_F(keys, of_regions_cannot_be_invalidated) {
  b.receive();
  EXPECT_EQ(a.run({.opcode = IBV_WR_SEND_WITH_INV, .immediate = b.memory.mr->rkey}), IBV_WC_REM_ACCESS_ERR);
  endpoint other(nic);
  other.connect(other.self);
  EXPECT_EQ(other.run(invalidation(b.memory.mr->rkey)), IBV_WC_MW_BIND_ERR);
}

TEST_F(keys, of_windows_are_not_local_keys) {
  buffer const lent(nic.pd.get(), bindable);
  auto const window = own(ibv_alloc_mw(nic.pd.get(), IBV_MW_TYPE_2));
  ASSERT_EQ(bind_window(a, window, lent, 0, 64).status, IBV_WC_SUCCESS);
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {{lent.remote().addr, 8, window->rkey}}, b.memory.remote()}),
            IBV_WC_LOC_PROT_ERR);
}

TEST_F(keys, may_be_zero_based) {
  region const based(nic.pd.get(), b.memory.memory, full_access | IBV_ACCESS_ZERO_BASED);
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 8)}, {16, 0, based.mr->rkey}}), IBV_WC_SUCCESS);
  EXPECT_EQ(b.memory.at(16, 8), a.memory.at(0, 8));
}

TEST_F(keys, follow_a_reregistration) {
  auto const old = operation(IBV_WR_RDMA_WRITE);
  bytes elsewhere(8);
  ASSERT_EQ(ibv_rereg_mr(b.memory.mr.get(), IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, elsewhere.data(), 8, 0),
            0);
  auto moved = old;
  moved.remote.addr = reinterpret_cast<std::uintptr_t>(elsewhere.data());
  EXPECT_EQ(a.run(moved), IBV_WC_SUCCESS);
  EXPECT_EQ(elsewhere, a.memory.at(0, 8));
  EXPECT_EQ(a.run(old), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(keys, survive_a_failed_reregistration) {
  EXPECT_EQ(ibv_rereg_mr(b.memory.mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                         IBV_ACCESS_REMOTE_WRITE),
            IBV_REREG_MR_ERR_INPUT);
  EXPECT_EQ(a.run(operation(IBV_WR_RDMA_WRITE)), IBV_WC_SUCCESS);
}

// A region on a page that nothing may touch until the test says so.
struct on_demand : connected {
  ~on_demand() override { munmap(page, 4096); }

  void *page = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  region lazy{nic.pd.get(), {static_cast<std::uint8_t *>(page), 4096}, full_access | IBV_ACCESS_ON_DEMAND};
};

TEST_F(on_demand, regions_use_what_is_mapped_later) {
  auto range = lazy.local(0, 64);
  EXPECT_EQ(ibv_advise_mr(nic.pd.get(), IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, 0, &range, 1), EFAULT);
  must(mprotect(page, 4096, PROT_READ | PROT_WRITE), "mprotect");
  EXPECT_EQ(ibv_advise_mr(nic.pd.get(), IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, 0, &range, 1), 0);
  b.receive({range});
  EXPECT_EQ(a.run(operation(IBV_WR_SEND, 64)), IBV_WC_SUCCESS);
  EXPECT_EQ(lazy.at(0, 64), a.memory.at(0, 64));
}

TEST_F(on_demand, a_local_hole_is_an_error) {
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {lazy.local(0, 8)}, b.memory.remote()}), IBV_WC_LOC_PROT_ERR);
}

TEST_F(on_demand, a_remote_hole_is_an_error) {
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 8)}, lazy.remote()}), IBV_WC_REM_ACCESS_ERR);
}

using features = either_way;
INSTANTIATE_TEST_SUITE_P(by, features, either_way::ways(), either_way::name);

TEST_P(features, that_are_off_are_neither_advertised_nor_given) {
  with("limit", {"windows=0", "on_demand=0"}, [] {
    device const nic;
    ibv_device_attr_ex about{};
    must(ibv_query_device_ex(nic.context.get(), nullptr, &about), "ibv_query_device_ex");
    EXPECT_EQ(about.orig_attr.max_mw, 0);
    EXPECT_EQ(about.orig_attr.device_cap_flags & (IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B), 0U);
    EXPECT_EQ(about.odp_caps.general_caps, 0U);
    EXPECT_EQ(refusal(ibv_alloc_mw(nic.pd.get(), IBV_MW_TYPE_2)), EOPNOTSUPP);
    EXPECT_EQ(refusal(ibv_reg_mr(nic.pd.get(), &about, sizeof about, unsigned{IBV_ACCESS_ON_DEMAND})),
              EOPNOTSUPP);
  });
}

}  // namespace
}  // namespace verbs
