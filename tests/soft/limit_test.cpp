#include "soft/launch.h"
#include "verbs/datagram.h"

namespace verbs {
namespace {

using limit = either_way;
INSTANTIATE_TEST_SUITE_P(by, limit, either_way::ways(), either_way::name);

int qp_refusal(device const &nic, ibv_qp_cap sizes) {
  auto const cq = nic.make_cq(1);
  ibv_qp_init_attr init{nullptr, cq.get(), cq.get(), nullptr, sizes, IBV_QPT_RC};
  return refusal(ibv_create_qp(nic.pd.get(), &init));
}

int srq_refusal(device const &nic, ibv_srq_attr sizes) {
  ibv_srq_init_attr init{.attr = sizes};
  return refusal(ibv_create_srq(nic.pd.get(), &init));
}

int region_refusal(device const &nic, std::size_t size) {
  bytes memory(size);
  return refusal(ibv_reg_mr(nic.pd.get(), memory.data(), size, 0));
}

TEST_P(limit, on_queue_depth_holds) {
  with("limit", {"queue_depth=4"}, [] {
    device const nic;
    EXPECT_EQ(nic.limits.max_qp_wr, 4);
    EXPECT_EQ(qp_refusal(nic, {4, 4, 1, 1, 0}), 0);
    EXPECT_EQ(qp_refusal(nic, {5, 4, 1, 1, 0}), EINVAL);
    EXPECT_EQ(qp_refusal(nic, {4, 5, 1, 1, 0}), EINVAL);
  });
}

TEST_P(limit, on_srq_depth_holds) {
  with("limit", {"srq_depth=3"}, [] {
    device const nic;
    EXPECT_EQ(nic.limits.max_srq_wr, 3);
    EXPECT_EQ(srq_refusal(nic, {3, 1}), 0);
    EXPECT_EQ(srq_refusal(nic, {4, 1}), EINVAL);
  });
}

TEST_P(limit, on_cq_depth_holds) {
  with("limit", {"cq_depth=5"}, [] {
    device const nic;
    EXPECT_EQ(nic.limits.max_cqe, 5);
    EXPECT_EQ(ibv_resize_cq(nic.make_cq(5).get(), 6), EINVAL);
    EXPECT_EQ(refusal(ibv_create_cq(nic.context.get(), 6, nullptr, nullptr, 0)), EINVAL);
  });
}

TEST_P(limit, on_inline_size_holds) {
  with("limit", {"inline_size=0"}, [] {
    device const nic;
    EXPECT_EQ(qp_refusal(nic, {1, 1, 1, 1, 0}), 0);
    EXPECT_EQ(qp_refusal(nic, {1, 1, 1, 1, 1}), EINVAL);
  });
}

TEST_P(limit, on_entries_holds) {
  with("limit", {"entries=2"}, [] {
    device const nic;
    EXPECT_EQ(nic.limits.max_sge, 2);
    EXPECT_EQ(nic.limits.max_srq_sge, 2);
    EXPECT_EQ(qp_refusal(nic, {1, 1, 2, 2, 0}), 0);
    EXPECT_EQ(qp_refusal(nic, {1, 1, 3, 2, 0}), EINVAL);
    EXPECT_EQ(qp_refusal(nic, {1, 1, 2, 3, 0}), EINVAL);
    EXPECT_EQ(srq_refusal(nic, {1, 3}), EINVAL);
  });
}

TEST_P(limit, on_message_size_holds) {
  with("limit", {"message_size=4K"}, [] {
    circuit const both;
    EXPECT_EQ(both.nic.link.max_msg_sz, 4096U);
    EXPECT_EQ(both.a.run(both.write(4096)), IBV_WC_SUCCESS);
    EXPECT_EQ(both.a.run(both.write(4097)), IBV_WC_LOC_LEN_ERR);
    EXPECT_TRUE(both.b.memory.untouched(0, 4096));
  });
}

TEST_P(limit, on_region_size_holds) {
  with("limit", {"region_size=1M"}, [] {
    device const nic;
    EXPECT_EQ(nic.limits.max_mr_size, 1U << 20);
    EXPECT_EQ(region_refusal(nic, 1 << 20), 0);
    EXPECT_EQ(region_refusal(nic, (1 << 20) + 1), EINVAL);
  });
}

TEST_P(limit, on_the_mtu_holds) {
  with("limit", {"mtu=512"}, [] {
    device const nic;
    EXPECT_EQ(nic.link.active_mtu, IBV_MTU_512);
    endpoint a(nic);
    a.advance(IBV_QPS_INIT);
    EXPECT_EQ(a.try_move(IBV_QPS_RTR, mask_for(IBV_QPS_RTR)), EINVAL);
    a.attr.path_mtu = IBV_MTU_512;
    EXPECT_EQ(a.try_move(IBV_QPS_RTR, mask_for(IBV_QPS_RTR)), 0);
    mailbox const box(nic);
    EXPECT_EQ(box.run(box.letter(box.self.qpn, 513)), IBV_WC_LOC_LEN_ERR);
  });
}

TEST_P(limit, on_pinned_bytes_counts_the_pages_of_live_regions) {
  with("limit", {"pinned_bytes=8K"}, [] {
    device const nic;
    alignas(4096) static std::array<std::uint8_t, 8192> pages;
    auto const attempt = [&](std::size_t offset, std::size_t size) {
      return refusal(ibv_reg_mr(nic.pd.get(), &pages[offset], size, 0));
    };
    region first(nic.pd.get(), std::span(pages).first(1));
    EXPECT_EQ(attempt(0, 4096), 0);
    EXPECT_EQ(attempt(4095, 2), ENOMEM);
    first.mr.reset();
    EXPECT_EQ(attempt(0, 8192), 0);
  });
}

TEST_P(limit, on_pinned_bytes_counts_queues) {
  with("limit", {"pinned_bytes=148K"}, [] {
    device const nic;
    EXPECT_EQ(qp_refusal(nic, {256, 256, 4, 4, 128}), 0);
    auto const cq = nic.make_cq(63);
    EXPECT_EQ(support::soft_control("count", "pinned-pages"), 1);
    EXPECT_EQ(qp_refusal(nic, {256, 256, 4, 4, 128}), ENOMEM);
    EXPECT_EQ(ibv_resize_cq(cq.get(), 2048), ENOMEM);
    EXPECT_EQ(refusal(ibv_create_cq(nic.context.get(), 2048, nullptr, nullptr, 0)), ENOMEM);
    EXPECT_EQ(srq_refusal(nic, {4095, 1}), 0);
    EXPECT_EQ(srq_refusal(nic, {4096, 1}), ENOMEM);
  });
}

TEST_P(limit, on_the_number_of_objects_holds) {
  with("limit", {"domains=1", "cqs=2", "address_handles=1"}, [] {
    device const nic;
    EXPECT_EQ(nic.limits.max_pd + nic.limits.max_cq + nic.limits.max_ah, 4);
    mailbox box(nic);
    EXPECT_EQ(refusal(ibv_alloc_pd(nic.context.get())), ENOMEM);
    EXPECT_EQ(refusal(ibv_create_cq(nic.context.get(), 1, nullptr, nullptr, 0)), ENOMEM);
    EXPECT_EQ(refusal(ibv_create_ah(nic.pd.get(), &box.attr.ah_attr)), ENOMEM);
    box.handle.reset();
    EXPECT_EQ(refusal(ibv_create_ah(nic.pd.get(), &box.attr.ah_attr)), 0);
  });
}

TEST(objects, are_counted_as_they_are_made_and_destroyed) {
  device const nic;
  int const made = support::soft_control("count", "made");
  int const destroyed = support::soft_control("count", "destroyed");
  auto window = own(ibv_alloc_mw(nic.pd.get(), IBV_MW_TYPE_2));
  EXPECT_EQ(support::soft_control("count", "made"), made + 1);
  EXPECT_EQ(support::soft_control("count", "destroyed"), destroyed);
  window.reset();
  EXPECT_EQ(support::soft_object_changes(), made + destroyed + 2);
}

}  // namespace
}  // namespace verbs
