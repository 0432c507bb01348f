#pragma once

#include <infiniband/mlx5dv.h>

#include "verbs/fixture.h"

namespace verbs {

constexpr std::uint64_t every_builder =
    MLX5DV_QP_EX_WITH_MR_LIST | MLX5DV_QP_EX_WITH_MR_INTERLEAVED | MLX5DV_QP_EX_WITH_MKEY_CONFIGURE;

struct umr_options {
  std::uint64_t builders = every_builder;
  std::uint32_t qp_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
  std::uint32_t key_flags = 0;
  std::uint32_t inline_size = 0;
  std::uint16_t entries = 8;
};

// An endpoint with one indirect key.
struct umr_end : endpoint {
  explicit umr_end(device const &nic, umr_options const &options = {})
      : endpoint(nic, {.cap = {16, 16, 4, 4, options.inline_size}, .create = [&](ibv_qp_init_attr_ex &init) {
                         init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
                         mlx5dv_qp_init_attr direct{MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS |
                                                        MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
                                                    options.qp_flags,
                                                    {},
                                                    options.builders};
                         return mlx5dv_create_qp(nic.context.get(), &init, &direct);
                       }}) {
    mlx5dv_mkey_init_attr asked{nic.pd.get(), MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | options.key_flags,
                                options.entries};
    key = mlx5dv_create_mkey(&asked);
    must(key == nullptr ? -1 : 0, "mlx5dv_create_mkey");
    work->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
  }
  ~umr_end() { EXPECT_EQ(mlx5dv_destroy_mkey(key), 0); }

  template <class Build>
  int build(Build steps) const {
    ibv_wr_start(work);
    steps(mlx5dv_qp_ex_from_ibv_qp_ex(work));
    return ibv_wr_complete(work);
  }
  int try_list(std::vector<ibv_sge> list, std::uint32_t access = full_access) const {
    return build([&](auto *qp_ex) {
      mlx5dv_wr_mr_list(qp_ex, key, access, static_cast<std::uint16_t>(list.size()), list.data());
    });
  }
  int try_pattern(std::uint32_t repeats, std::vector<mlx5dv_mr_interleaved> entries) const {
    return build([&](auto *qp_ex) {
      mlx5dv_wr_mr_interleaved(qp_ex, key, full_access, repeats, static_cast<std::uint16_t>(entries.size()),
                               entries.data());
    });
  }
  void finish(int error) const {
    must(error, "ibv_wr_complete");
    auto const done = next(send_cq);
    EXPECT_EQ(done.status, IBV_WC_SUCCESS);
    EXPECT_EQ(static_cast<int>(done.opcode), MLX5DV_WC_UMR);
  }

  // Rounds of 3 bytes from the first half of `place` and 5 from the second, with gaps.
  void interleave(region const &place) const {
    finish(try_pattern(rounds, {{place.remote().addr, 3, 7, place.mr->lkey},
                                {place.remote(4096).addr, 5, 1, place.mr->lkey}}));
  }
  static bytes interleaved(region const &place, std::size_t offset, std::size_t length) {
    bytes packed;
    for (auto at = offset; at < offset + length; ++at)
      packed.push_back(place.memory[at % 8 < 3 ? at / 8 * 10 + at % 8 : 4096 + at / 8 * 6 + at % 8 - 3]);
    return packed;
  }
  ibv_sge range(std::uint64_t offset, std::uint32_t length) const { return {offset, length, key->lkey}; }

  static constexpr std::uint32_t rounds = 100;
  ibv_qp_ex *work = ibv_qp_to_qp_ex(qp.get());
  mlx5dv_mkey *key = nullptr;
};

}  // namespace verbs
