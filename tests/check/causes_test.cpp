#include "check/scenario.h"

namespace verbs {
namespace {

TEST(Causes, AProbeThatIsRefusedNamesItsArgument) {
  is_noted("refused", [] {
    device const nic;
    EXPECT_EQ(ibv_create_cq(nic.context.get(), INT_MAX, nullptr, nullptr, 0), nullptr);
    must_say("ibv_create_cq is refused: ");
    must_say("max_cqe");
  });
}

TEST(Causes, APostThatIsRefusedNamesItsLimit) {
  is_reported("wrong-call", [] {
    circuit const both;
    auto work = both.write();
    work.local.assign(both.a.granted.max_send_sge + 1, work.local.front());
    EXPECT_NE(both.a.try_post(work), 0);
    must_say("max_send_sge");
  });
}

TEST(Causes, ExhaustedRetriesNameAPeerInInit) {
  is_reported("unreachable-peer", [] {
    loose_ends both;
    both.a.be_impatient();
    both.a.connect(both.b.self);
    both.b.advance(IBV_QPS_INIT);
    EXPECT_EQ(both.a.run({IBV_WR_RDMA_WRITE}), IBV_WC_RETRY_EXC_ERR);
    must_say("INIT");
  });
}

TEST(Causes, ExhaustedRetriesNameAPeerThatIsConnectedToAnother) {
  is_reported("unreachable-peer", [] {
    loose_ends both;
    both.a.be_impatient();
    both.a.connect(both.b.self);
    both.b.connect(both.b.self);
    EXPECT_EQ(both.a.run({IBV_WR_RDMA_WRITE}), IBV_WC_RETRY_EXC_ERR);
    must_say("another");
  });
}

TEST(Causes, EndlessRetriesNameTheirCause) {
  is_reported("unreachable-peer", [] {
    loose_ends both;
    both.a.attr.timeout = 0;
    both.a.connect(both.b.self);
    both.b.advance(IBV_QPS_INIT);
    both.a.post({IBV_WR_RDMA_WRITE});
    EXPECT_TRUE(error_is_counted());
    must_say("INIT");
  });
}

TEST(Causes, APeerThatReusesItsQpHasOnlyLeft) {
  is_noted("failed-request", [] {
    loose_ends both;
    both.a.be_impatient();
    join(both.a, both.b);
    EXPECT_EQ(both.a.run({IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
    both.b.move(IBV_QPS_RESET);
    both.b.advance(IBV_QPS_INIT);
    EXPECT_EQ(both.a.run({IBV_WR_RDMA_WRITE}), IBV_WC_RETRY_EXC_ERR);
    must_say("has been reset");
  });
}

TEST(Causes, AnInlineVerbThatTheDeviceLacksSaysSo) {
  is_noted("refused", [] {
    device const nic;
    EXPECT_EQ(ibv_alloc_null_mr(nic.pd.get()), nullptr);
    EXPECT_EQ(errno, EOPNOTSUPP);
    must_say("ibv_alloc_null_mr is refused");
  });
}

TEST(Causes, AnUnreliableSendThatFindsNoReceiveIsANote) {
  is_noted("dropped", [] {
    circuit const both({.type = IBV_QPT_UC});
    EXPECT_EQ(both.a.run({IBV_WR_SEND}), IBV_WC_SUCCESS);
    must_say("receive");
  });
}

TEST(Causes, ALongRnrTimerThatIsHitIsANote) {
  is_noted("long-rnr-timer", [] {
    loose_ends both;
    both.b.attr.min_rnr_timer = 0;
    join(both.a, both.b);
    both.a.post({IBV_WR_SEND});
    both.b.receive();
    EXPECT_TRUE(completes(both.a.send_cq));
    must_say("655 ms");
  });
}

TEST(Causes, AStackGivesTheFunction) {
  if (VERBENA_HAS_LIBDW == 0) GTEST_SKIP() << "Verbena was built without libdw";
  auto const result = run_checked([] {
    circuit const both;
    auto work = both.write();
    ++work.remote.lkey;
    both.a.run(work);
  });
  EXPECT_THAT(result.output, testing::ContainsRegex("#[0-9]+ .*AStackGivesTheFunction"));
}

}  // namespace
}  // namespace verbs
