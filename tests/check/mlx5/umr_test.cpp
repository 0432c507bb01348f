#include "check/scenario.h"
#include "mlx5/umr_end.h"
#include "support/expected_mistake.h"

namespace verbs {
namespace {

// An endpoint with an indirect key, connected to itself.
struct looped {
  looped() { end.connect(end.self); }

  void configure() const { end.finish(end.try_list({end.memory.local(0, 64)})); }

  device nic;
  umr_end end{nic};
};

TEST(Umr, AKeyThatIsNeverUsedIsReported) {
  is_reported("unused-umr", [] {
    looped const one;
    one.configure();
    must_say("key {:#x}", one.end.key->lkey);
    must_say("stack when configured");
  });
}

TEST(Umr, AKeyThatIsSentFromIsNoMistake) {
  is_clean([] {
    looped const one;
    one.configure();
    EXPECT_EQ(one.end.run({IBV_WR_RDMA_WRITE, {one.end.range(0, 64)}, one.end.memory.remote(100)}),
              IBV_WC_SUCCESS);
  });
}

TEST(Umr, AKeyMayBeUsedInTheBatchThatConfiguresIt) {
  is_clean([] {
    looped const one;
    auto const &end = one.end;
    end.finish(end.build([&](auto *qp_ex) {
      auto piece = end.memory.local(0, 64);
      mlx5dv_wr_mr_list(qp_ex, end.key, full_access, 1, &piece);
      ibv_wr_rdma_write(end.work, end.key->rkey, 0);
      ibv_wr_set_sge(end.work, piece.lkey, piece.addr + 100, 8);
    }));
    EXPECT_TRUE(completes(end.send_cq));
  });
}

TEST(Umr, AKeyWhoseBatchWasRefusedIsNoMistake) {
  is_clean([] {
    device const nic;
    umr_end const end(nic);
    support::expected_mistake const early("wrong-state");
    EXPECT_EQ(end.try_list({end.memory.local(0, 64)}), EINVAL);
  });
}

TEST(Umr, ItsCallsAreTraced) {
  run_program({"--trace"}, [] {
    looped const one;
    one.configure();
    for (auto const *verb : {"mlx5dv_create_qp(", "mlx5dv_create_mkey(", "ibv_wr_start(",
                             "mlx5dv_wr_mr_list(", "ibv_wr_complete(", "mlx5dv_destroy_mkey("})
      must_say("] {}", verb);
    must_say("request qp_num={} UMR", one.end.self.qpn);
  });
}

}  // namespace
}  // namespace verbs
