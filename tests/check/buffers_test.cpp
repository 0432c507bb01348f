#include "check/scenario.h"
#include "soft/stumbling_block.h"
#include "verbs/area.h"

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

TEST(Buffers, AReplyCountsWhileItsSenderIsStillInItsPost) {
  is_clean([] {
    // Its reply is the first write of a chain, and it stops in the second.
    support::child replier([](support::line &parent) {
      device const far;
      endpoint b(far);
      b.attr.path_mtu = IBV_MTU_4096;
      stumbling_block const source(far, parent);
      meet(b, parent);
      request const reply{IBV_WR_RDMA_WRITE, {b.memory.local(0, 8)}, parent.get<ibv_sge>()};
      request const endless{IBV_WR_RDMA_WRITE, {source.across()}, parent.get<ibv_sge>()};
      b.run(reply);
      // Behind a read, the layer leaves buffers alone, and so does not stumble itself.
      b.post(unsignalled({IBV_WR_RDMA_READ}));
      b.memory.word() = 42;
      parent.put(b.memory.remote(64));
      parent.wait();
      post_chain(b, {reply, endless});
    });
    device const nic;
    area const place("memfd");
    region const inbox(nic.pd.get(), place.view);
    endpoint a(nic);
    a.attr.path_mtu = IBV_MTU_4096;
    meet(a, replier);
    replier.put(inbox.remote());
    replier.put(inbox.remote(8));
    a.post({IBV_WR_RDMA_WRITE, {a.memory.local(0, 8)}, replier.get<ibv_sge>()});
    replier.signal();
    replier.wait();
    EXPECT_EQ(inbox.memory[0], 42);
    ++a.memory.word();
    EXPECT_TRUE(completes(a.send_cq));
    replier.kill();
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
