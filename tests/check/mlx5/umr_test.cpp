#include <infiniband/mlx5dv.h>

#include "check/scenario.h"

namespace verbs {
namespace {

// An endpoint that is connected to itself, and has configured an indirect key.
struct configured {
  configured() {
    end.connect(end.self);
    auto *work = ibv_qp_to_qp_ex(end.qp.get());
    auto piece = end.memory.local(0, 64);
    ibv_wr_start(work);
    work->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
    mlx5dv_wr_mr_list(mlx5dv_qp_ex_from_ibv_qp_ex(work), key, full_access, 1, &piece);
    must(ibv_wr_complete(work), "ibv_wr_complete");
    EXPECT_TRUE(completes(end.send_cq));
  }
  ~configured() { mlx5dv_destroy_mkey(key); }

  device nic;
  endpoint end{nic, {.create = [this](ibv_qp_init_attr_ex &init) {
                 init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
                 mlx5dv_qp_init_attr direct{
                     MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS, 0, {}, MLX5DV_QP_EX_WITH_MR_LIST};
                 return mlx5dv_create_qp(nic.context.get(), &init, &direct);
               }}};
  mlx5dv_mkey_init_attr asked{nic.pd.get(), MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, 4};
  mlx5dv_mkey *key = mlx5dv_create_mkey(&asked);
};

TEST(Umr, AKeyThatIsNeverUsedIsReported) {
  is_reported("unused-umr", [] {
    configured const one;
    must_say("key {:#x}", one.key->lkey);
    must_say("stack when configured");
  });
}

TEST(Umr, AKeyThatIsSentFromIsNoMistake) {
  is_clean([] {
    configured const one;
    EXPECT_EQ(one.end.run({IBV_WR_RDMA_WRITE, {{0, 64, one.key->lkey}}, one.end.memory.remote(100)}),
              IBV_WC_SUCCESS);
  });
}

TEST(Umr, ItsCallsAreTraced) {
  run_program({"--trace"}, [] {
    configured const one;
    for (auto const *verb : {"mlx5dv_create_qp(", "mlx5dv_create_mkey(", "ibv_wr_start(",
                             "mlx5dv_wr_mr_list(", "ibv_wr_complete(", "mlx5dv_destroy_mkey("})
      must_say("] {}", verb);
    must_say("request qp_num={} UMR", one.end.self.qpn);
  });
}

}  // namespace
}  // namespace verbs
