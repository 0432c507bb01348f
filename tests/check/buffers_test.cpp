#include "check/scenario.h"

namespace verbs {
namespace {

TEST(Buffers, OneChangedBeforeItsCompletionIsReportedOnceForItsLoop) {
  is_reported("buffer-changed", [] {
    circuit both;
    for (int round = 0; round < 40; ++round) {
      both.a.post(both.write(100, 5));
      ++both.a.memory.data()[99];
      next(both.a.send_cq);
    }
    must_say("wr_id=5 flags=SIGNALED sg_list=[addr={:#x} length=100", both.a.memory.remote().addr);
    must_say("stack when posted");
  });
}

TEST(Buffers, OneDeregisteredUnderASendIsReported) {
  is_reported("buffer-deregistered", [] {
    circuit both;
    buffer message(both.nic.pd.get());
    both.a.post({IBV_WR_SEND, {message.local(0, 64)}, {}, 6});
    must_say("lkey {:#x} is deregistered", message.mr->lkey);
    must_say("SEND wr_id=6");
    message.mr.reset();
  });
}

TEST(Buffers, OneDeregisteredUnderAReceiveIsReported) {
  is_reported("buffer-deregistered", [] {
    circuit both;
    buffer room(both.nic.pd.get());
    both.b.receive({room.local(0, 64)}, 7);
    room.mr.reset();
    must_say("RECV wr_id=7");
  });
}

TEST(Buffers, AnInlineOneMayBeReusedAtOnce) {
  is_clean([] {
    circuit both;
    auto work = both.write();
    work.flags |= IBV_SEND_INLINE;
    work.local[0].lkey = 0;
    both.a.post(work);
    ++both.a.memory.word();
    EXPECT_TRUE(completes(both.a.send_cq));
  });
}

TEST(Buffers, AnUnsignalledOneIsFreeAfterALaterCompletion) {
  is_clean([] {
    circuit both;
    for (int round = 0; round < 40; ++round) {
      buffer message(both.nic.pd.get());
      both.a.post({IBV_WR_RDMA_WRITE, {message.local(0, 8)}, both.b.memory.remote(), 0, 0});
      EXPECT_EQ(both.a.run(both.write()), IBV_WC_SUCCESS);
      ++message.word();
    }
  });
}

TEST(Buffers, TheReplyMayLandInTheRequestsBuffer) {
  is_clean([] {
    circuit both;
    both.a.receive({both.a.memory.local(0, 64)});
    both.b.receive({both.b.memory.local(0, 64)});
    both.a.post({IBV_WR_SEND, {both.a.memory.local(0, 64)}});
    both.b.run({IBV_WR_SEND, {both.b.memory.local(100, 64)}});
    EXPECT_TRUE(completes(both.a.send_cq));
  });
}

TEST(Buffers, TheyMayGoOnceTheirQpIsFlushed) {
  is_clean([] {
    circuit both;
    buffer room(both.nic.pd.get());
    both.a.receive({room.local(0, 64)});
    both.a.post({IBV_WR_SEND, {room.local(64, 64)}});
    both.a.move(IBV_QPS_ERR);
    EXPECT_TRUE(completes(both.a.send_cq, IBV_WC_WR_FLUSH_ERR));
    EXPECT_TRUE(completes(both.a.recv_cq, IBV_WC_WR_FLUSH_ERR));
    EXPECT_EQ(both.a.run({IBV_WR_SEND, {{1, 1, 1}}}), IBV_WC_WR_FLUSH_ERR);
  });
}

}  // namespace
}  // namespace verbs
