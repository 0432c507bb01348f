#include "check/scenario.h"

namespace verbs {
namespace {

TEST(Room, ASendThatStallsForAReceiveIsReportedWhileItHangs) {
  is_reported("no-receive", [] {
    circuit both;
    both.a.post({IBV_WR_SEND, {}, {}, 31});
    EXPECT_TRUE(error_is_counted());
    must_say("QP {}: SEND wr_id=31", both.a.self.qpn);
    must_say("QP {}, has no receive posted; rnr_retry=7", both.b.self.qpn);
  });
}

TEST(Room, ASendThatFailsForAReceiveIsReported) {
  is_reported("no-receive", [] {
    loose_ends both;
    both.a.attr.rnr_retry = 1;
    join(both.a, both.b);
    EXPECT_EQ(both.a.run({IBV_WR_SEND}), IBV_WC_RNR_RETRY_EXC_ERR);
    must_say("rnr_retry=1");
  });
}

TEST(Room, ASendMayWaitAMomentForItsReceive) {
  is_clean([] {
    circuit both;
    both.a.post({IBV_WR_SEND});
    EXPECT_TRUE(quiet(both.a.send_cq));
    both.b.receive();
    EXPECT_TRUE(completes(both.a.send_cq));
  });
}

TEST(Room, AShortReceiveIsReportedByOneEnd) {
  is_reported("short-receive", [] {
    circuit both;
    both.b.receive({both.b.memory.local(0, 10)});
    both.a.post({IBV_WR_SEND, {both.a.memory.local(0, 11)}});
    next(both.b.recv_cq);
    next(both.a.send_cq);
    must_say("the receive has 10 bytes");
  });
}

TEST(Room, AShortReceiveIsToldFromASendWithItsIdAndItsCq) {
  is_reported("short-receive", [] {
    device const nic;
    endpoint a(nic);
    endpoint b(nic, {.one_cq = true});
    join(a, b);
    b.post(unsignalled({IBV_WR_RDMA_WRITE}));
    b.receive({b.memory.local(0, 10)});
    a.post({IBV_WR_SEND, {a.memory.local(0, 11)}});
    next(b.send_cq);
    must_say("the receive has 10 bytes");
  });
}

TEST(Room, AQueueJammedByUnsignalledWorkIsReported) {
  is_reported("jammed-queue", [] {
    circuit both;
    for (int round = 0; round < 20; ++round) both.a.try_post(unsignalled(both.write()));
    must_say("max_send_wr=16, with 16 unsignalled");
  });
}

TEST(Room, AFullQueueThatWillDrainIsNoMistake) {
  is_noted("refused", [] {
    circuit both;
    both.a.post(both.write());
    while (both.a.try_post(unsignalled(both.write())) == 0) continue;
  });
}

TEST(Room, AnOverrunIsReportedWithTheSize) {
  is_reported("cq-overrun", [] {
    circuit both({.cq_size = 4});
    for (int round = 0; round < 8; ++round) both.a.post(both.write());
    must_say("has cqe=4");
  });
}

TEST(Room, AnOverrunByThePeerIsReported) {
  is_reported("cq-overrun", [] {
    circuit both({.cq_size = 2});
    for (int round = 0; round < 3; ++round) {
      both.b.receive();
      both.a.run({IBV_WR_SEND});
    }
    must_say("CQ {} has cqe=2", fmt::ptr(both.b.recv_cq.get()));
  });
}

TEST(States, ASendBeforeRtsIsReported) {
  is_reported("wrong-state", [] {
    loose_ends both;
    both.a.advance(IBV_QPS_RTR);
    EXPECT_EQ(both.a.try_post({}), EINVAL);
    must_say("RC QP {} is in RTR", both.a.self.qpn);
  });
}

TEST(States, AReceiveInResetIsReported) {
  is_reported("wrong-state", [] {
    EXPECT_EQ(loose_ends().a.try_receive(), EINVAL);
    must_say("a receive is posted to a QP in RESET");
  });
}

TEST(States, MissingAndForbiddenAttributesAreNamed) {
  is_reported("wrong-transition", [] {
    loose_ends both;
    both.a.advance(IBV_QPS_INIT);
    EXPECT_EQ(both.a.try_move(IBV_QPS_RTR, (mask_for(IBV_QPS_RTR) & ~IBV_QP_MIN_RNR_TIMER) | IBV_QP_SQ_PSN),
              EINVAL);
    must_say("INIT to RTR is missing IBV_QP_MIN_RNR_TIMER and has the forbidden IBV_QP_SQ_PSN");
  });
}

TEST(States, AValueOutOfRangeIsNamed) {
  is_reported("wrong-transition", [] {
    loose_ends both;
    both.a.attr.port_num = 2;
    EXPECT_EQ(both.a.try_move(IBV_QPS_INIT, mask_for(IBV_QPS_INIT)), EINVAL);
    must_say("RESET to INIT is refused: port_num is 2");
  });
}

void disagree_on_psn(bool sender_first) {
  loose_ends both;
  both.a.attr.sq_psn = 100;
  both.b.attr.rq_psn = 200;
  both.a.be_impatient();
  sender_first ? join(both.a, both.b) : join(both.b, both.a);
  EXPECT_EQ(both.a.run({IBV_WR_RDMA_WRITE}), IBV_WC_RETRY_EXC_ERR);
  must_say("QP {} has sq_psn 100, and its peer, QP {}, has rq_psn 200", both.a.self.qpn, both.b.self.qpn);
}

TEST(Peers, DifferentPsnsAreReportedIfTheSenderConnectsFirst) {
  is_reported("psn-mismatch", [] { disagree_on_psn(true); });
}

TEST(Peers, DifferentPsnsAreReportedIfTheSenderConnectsLast) {
  is_reported("psn-mismatch", [] { disagree_on_psn(false); });
}

TEST(Peers, DifferentMtusAreReported) {
  is_reported("mtu-mismatch", [] {
    loose_ends both;
    both.b.attr.path_mtu = IBV_MTU_512;
    join(both.a, both.b);
    both.a.run({IBV_WR_RDMA_WRITE, {both.a.memory.local(0, 2000)}, both.b.memory.remote()});
    must_say("path_mtu 512, and its peer, QP {}, has 1024", both.a.self.qpn);
  });
}

TEST(Peers, TheyMayStartOverOneAfterTheOther) {
  is_clean([] {
    loose_ends both;
    join(both.a, both.b);
    for (auto *end : {&both.a, &both.b}) {
      end->attr.sq_psn = end->attr.rq_psn = 100;
      end->attr.path_mtu = IBV_MTU_512;
      end->move(IBV_QPS_RESET);
      end->advance(IBV_QPS_RTS);
      end->post({IBV_WR_RDMA_WRITE});
    }
    EXPECT_TRUE(completes(both.a.send_cq));
  });
}

TEST(Peers, DifferentPsnsAfterAResetAreReportedWhenARequestFails) {
  is_reported("psn-mismatch", [] {
    circuit both;
    both.a.attr.sq_psn = 100;
    both.a.move(IBV_QPS_RESET);
    both.a.advance(IBV_QPS_RTS);
    EXPECT_EQ(both.a.run({IBV_WR_RDMA_WRITE}), IBV_WC_RETRY_EXC_ERR);
  });
}

TEST(Peers, OneThatExitsIsNoMistake) {
  is_noted("failed-request", [] {
    support::child mortal([](support::line &peer) {
      device nic;
      endpoint end(nic);
      meet(end, peer);
      peer.wait();
    });
    device nic;
    endpoint end(nic);
    end.be_impatient();
    meet(end, mortal);
    end.receive({end.memory.local(0, 8)});
    mortal.kill();
    EXPECT_EQ(end.run({IBV_WR_SEND}), IBV_WC_RETRY_EXC_ERR);
    EXPECT_TRUE(completes(end.recv_cq, IBV_WC_WR_FLUSH_ERR));
  });
}

TEST(Peers, ReadsBeyondTheRespondersDepthAreReported) {
  is_reported("depth-mismatch", [] {
    loose_ends both;
    both.b.attr.max_dest_rd_atomic = 1;
    join(both.a, both.b);
    post_chain(both.a, std::vector<request>(2, {IBV_WR_RDMA_READ}));
    must_say("max_dest_rd_atomic 1");
  });
}

}  // namespace
}  // namespace verbs
