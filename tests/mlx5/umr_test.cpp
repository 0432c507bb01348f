#include "mlx5/umr_end.h"
#include "support/soft_device.h"
#include "verbs/area.h"
#include "verbs/window.h"

namespace verbs {
namespace {

struct umr : testing::Test {
  umr() { join(a, b); }

  device nic;
  umr_end a{nic};
  umr_end b{nic, {.key_flags = MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE}};
};

// The lengths travel in a completion, in a few pieces, and in more pieces than a request may have.
struct layouts : umr, testing::WithParamInterface<std::tuple<ibv_wr_opcode, std::uint32_t>> {};
INSTANTIATE_TEST_SUITE_P(on_both_sides, layouts,
                         testing::Combine(testing::Values(IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ),
                                          testing::Values(9U, 70U, 790U)));

TEST_P(layouts, move_the_bytes_of_a_plain_copy) {
  auto const [opcode, length] = GetParam();
  a.interleave(a.memory);
  b.interleave(b.memory);
  b.receive({b.range(10, length)});
  ASSERT_EQ(a.run({opcode, {a.range(4, length)}, b.range(10, 0)}), IBV_WC_SUCCESS);
  EXPECT_EQ(umr_end::interleaved(a.memory, 4, length), umr_end::interleaved(b.memory, 10, length));
  EXPECT_TRUE((opcode == IBV_WR_RDMA_READ ? b : a).memory.untouched());
  EXPECT_EQ(b.memory.at(13, 7), bytes(&b.memory.original[13], &b.memory.original[20]));
}

struct far_layout : testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(in, far_layout, testing::Values("memfd", "heap"));

TEST_P(far_layout, is_one_region_to_another_process) {
  support::child owner([&](support::line &parent) {
    device const nic;
    area const place(GetParam());
    region const lent(nic.pd.get(), place.view, IBV_ACCESS_LOCAL_WRITE);
    umr_end b(nic);
    meet(b, parent);
    b.interleave(lent);
    parent.put(b.range(0, 0));
    parent.wait();
    EXPECT_EQ(umr_end::interleaved(lent, 0, 800), pattern(800, 1));
  });
  device const nic;
  endpoint a(nic);
  meet(a, owner);
  std::ranges::copy(pattern(800, 1), a.memory.data());
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 800)}, owner.get<ibv_sge>()}), IBV_WC_SUCCESS);
  owner.signal();
  EXPECT_TRUE(owner.passed());
}

TEST_F(umr, refuses_a_range_past_the_layout) {
  b.interleave(b.memory);
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 8)}, b.range(793, 0)}), IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(b.memory.untouched());
}

TEST_F(umr, moves_nothing_if_a_later_piece_has_lost_its_region) {
  buffer gone(nic.pd.get());
  b.finish(b.try_list({b.memory.local(0, 8), gone.local(0, 8)}));
  gone.mr.reset();
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 16)}, b.range(0, 0)}), IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(b.memory.untouched());
}

TEST_F(umr, serves_atomics) {
  b.finish(b.try_list({b.memory.local(64, 8), b.memory.local(0, 8)}));
  auto const before = b.memory.word();
  EXPECT_EQ(a.run({IBV_WR_ATOMIC_FETCH_AND_ADD, {a.memory.local(0, 8)}, b.range(8, 0)}), IBV_WC_SUCCESS);
  EXPECT_EQ(b.memory.word(), before + 1);
}

TEST_F(umr, needs_an_invalidation_between_two_lists) {
  a.finish(a.try_list({a.memory.local(0, 8)}));
  ASSERT_EQ(a.run(invalidation(a.key->lkey)), IBV_WC_SUCCESS);
  a.finish(a.try_list({a.memory.local(8, 8)}));
  ASSERT_EQ(a.try_list({a.memory.local(16, 8)}), 0);
  EXPECT_TRUE(completes(a.send_cq, IBV_WC_MW_BIND_ERR));
}

TEST_F(umr, configures_in_place_and_keeps_what_is_not_set) {
  b.finish(b.try_list({b.memory.local(0, 8)}));
  b.finish(b.build([&](auto *qp_ex) {
    mlx5dv_mkey_conf_attr none{};
    auto const entry = b.memory.local(64, 8);
    mlx5dv_wr_mkey_configure(qp_ex, b.key, 1, &none);
    mlx5dv_wr_set_mkey_layout_list(qp_ex, 1, &entry);
  }));
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 8)}, b.range(0, 0)}), IBV_WC_SUCCESS);
  EXPECT_EQ(b.memory.at(64, 8), a.memory.at(0, 8));
}

TEST_F(umr, counts_the_setters) {
  for (auto const announced : std::array<std::uint8_t, 2>{0, 2}) {
    EXPECT_EQ(a.build([&](auto *qp_ex) {
      mlx5dv_mkey_conf_attr none{};
      mlx5dv_wr_mkey_configure(qp_ex, a.key, announced, &none);
      mlx5dv_wr_set_mkey_access_flags(qp_ex, 0);
    }),
              EINVAL);
  }
}

TEST_F(umr, lets_a_peer_invalidate_only_a_key_made_for_that) {
  for (auto *side : {&a, &b}) side->finish(side->try_list({side->memory.local(0, 40)}));
  a.receive();
  b.receive({b.range(0, 40)});
  EXPECT_EQ(a.run({.opcode = IBV_WR_SEND_WITH_INV, .local = {a.range(0, 40)}, .immediate = b.key->rkey}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(next(b.recv_cq).invalidated_rkey, b.key->rkey);
  EXPECT_EQ(b.memory.at(0, 40), a.memory.at(0, 40));
  EXPECT_EQ(b.run({.opcode = IBV_WR_SEND_WITH_INV, .immediate = a.key->rkey}), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(umr, needs_the_inline_flag_and_that_of_any_builder) {
  a.work->wr_flags = IBV_SEND_SIGNALED;
  EXPECT_EQ(a.try_list({a.memory.local(0, 8)}), EOPNOTSUPP);
  umr_end lists_only(nic, {.builders = MLX5DV_QP_EX_WITH_MR_LIST});
  lists_only.connect(lists_only.self);
  EXPECT_EQ(lists_only.try_pattern(1, {{}}), 0);
  umr_end none(nic, {.builders = 0});
  none.connect(none.self);
  EXPECT_EQ(none.try_pattern(1, {{}}), EOPNOTSUPP);
}

TEST_F(umr, bounds_entries_by_the_inline_size_and_by_the_key) {
  auto const expect_room = [&](umr_options const &options, std::size_t room) {
    umr_end end(nic, options);
    end.connect(end.self);
    EXPECT_EQ(end.try_list(std::vector<ibv_sge>(room + 1)), ENOMEM);
    EXPECT_EQ(end.try_pattern(1, std::vector<mlx5dv_mr_interleaved>(room)), ENOMEM);
    EXPECT_EQ(end.try_list(std::vector<ibv_sge>(room)), 0);
    EXPECT_EQ(end.try_pattern(1, std::vector<mlx5dv_mr_interleaved>(room - 1)), 0);
  };
  expect_room({.inline_size = 0, .entries = 16}, 4);
  expect_room({.inline_size = 108, .entries = 16}, 7);
  expect_room({.inline_size = 512, .entries = 5}, 8);
}

TEST_F(umr, takes_no_small_message_while_scatter_to_cqe_is_on) {
  umr_end end(nic, {.qp_flags = 0});
  end.connect(end.self);
  end.interleave(end.memory);
  end.receive({end.range(0, 8)});
  end.post({.local = {a.memory.local(0, 8)}});
  EXPECT_TRUE(completes(end.recv_cq, IBV_WC_LOC_PROT_ERR));
}

TEST(the_umr_limit, switches_mlx5_off) {
  support::child limited([](support::line &) {
    support::soft_control("limit", "umr=0");
    device const nic;
    EXPECT_FALSE(mlx5dv_is_supported(nic.context->device));
    mlx5dv_mkey_init_attr asked{nic.pd.get(), MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, 4};
    EXPECT_EQ(mlx5dv_create_mkey(&asked), nullptr);
    EXPECT_EQ(errno, EOPNOTSUPP);
  });
  EXPECT_TRUE(limited.passed());
}

}  // namespace
}  // namespace verbs
