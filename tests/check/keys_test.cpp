#include "check/scenario.h"

namespace verbs {
namespace {

void must_give_bounds(region const &memory) {
  auto const start = memory.remote().addr;
  must_say("[{:#x}, {:#x}), {} bytes", start, start + memory.memory.size(), memory.memory.size());
}

TEST(Keys, AWrongLocalKeyIsReportedWithTheRightOne) {
  is_reported("wrong-key", [] {
    circuit both;
    auto work = both.write(8, 77);
    work.local[0].lkey = 0x123456;
    EXPECT_EQ(both.a.run(work), IBV_WC_LOC_PROT_ERR);
    must_say("lkey 0x123456 names no memory");
    must_say("RDMA_WRITE wr_id=77");
    must_say("key {:#x} covers", both.a.memory.mr->lkey);
  });
}

TEST(Keys, AWrongRemoteKeyIsReportedThoughNobodyPolls) {
  is_reported("wrong-key", [] {
    circuit both;
    auto work = unsignalled(both.write());
    work.remote.lkey = 0x123456;
    both.a.post(work);
    must_say("rkey 0x123456 names no memory of the peer");
  });
}

TEST(Keys, ARangeInAnotherProcessIsReportedWithItsTrueBounds) {
  is_reported("wrong-range", [] {
    support::child target([](support::line &peer) {
      device nic;
      endpoint end(nic);
      meet(end, peer);
      must_give_bounds(end.memory);
      peer.put(end.memory.remote(16380));
      peer.wait();
    });
    device nic;
    endpoint end(nic);
    meet(end, target);
    auto const place = target.get<ibv_sge>();
    EXPECT_EQ(end.run({IBV_WR_RDMA_READ, {end.memory.local(0, 8)}, place}), IBV_WC_REM_ACCESS_ERR);
    must_say("[{:#x}, {:#x}), 8 bytes, is not within rkey {:#x}", place.addr, place.addr + 8, place.lkey);
  });
}

TEST(Keys, ARequestThatFailsLateIsToldFromOthersWithItsId) {
  is_reported("wrong-range", [] {
    circuit both;
    both.a.post(unsignalled({IBV_WR_SEND}));
    auto work = both.write(24);
    work.remote.addr -= 1;
    both.a.post(work);
    both.b.receive();
    EXPECT_EQ(next(both.a.send_cq).status, IBV_WC_REM_ACCESS_ERR);
    must_say("24 bytes, is not within");
    must_say("call:   ibv_poll_cq");
    must_give_bounds(both.b.memory);
  });
}

TEST(Keys, AnAtomicOfAnotherLengthIsReportedOnACqThatTakesReceivesToo) {
  is_reported("wrong-range", [] {
    circuit both({.one_cq = true});
    both.a.receive();
    EXPECT_EQ(both.a.run({IBV_WR_ATOMIC_FETCH_AND_ADD, {both.a.memory.local(0, 4)}, both.b.memory.remote()}),
              IBV_WC_LOC_LEN_ERR);
    must_say("a request cannot have 4 bytes");
  });
}

TEST(Keys, AKeyOfAnotherDomainIsReportedWithBoth) {
  is_reported("wrong-domain", [] {
    circuit both;
    auto const other = own(ibv_alloc_pd(both.nic.context.get()));
    buffer const foreign(other.get());
    EXPECT_EQ(both.a.run({IBV_WR_RDMA_WRITE, {}, {}}), IBV_WC_SUCCESS);
    both.a.run({IBV_WR_RDMA_WRITE, {both.a.memory.local(0, 8)}, foreign.remote()});
    must_say("belongs to PD {} of the peer, and the queue to PD {}", other->handle, both.nic.pd->handle);
  });
}

TEST(Keys, ARightThatTheRegionLacksIsNamed) {
  is_reported("wrong-access", [] {
    circuit both;
    buffer const readable_only(both.nic.pd.get(), IBV_ACCESS_REMOTE_READ);
    both.a.run({IBV_WR_RDMA_WRITE, {both.a.memory.local(0, 8)}, readable_only.remote()});
    must_say("rkey {:#x} lacks IBV_ACCESS_REMOTE_WRITE", readable_only.mr->rkey);
    must_give_bounds(readable_only);
  });
}

TEST(Keys, ARightThatThePeersQpLacksIsNamed) {
  is_reported("wrong-access", [] {
    loose_ends both;
    both.b.attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    join(both.a, both.b);
    both.a.run({IBV_WR_RDMA_READ, {both.a.memory.local(0, 8)}, both.b.memory.remote()});
    must_say("the peer's QP does not allow IBV_ACCESS_REMOTE_READ");
  });
}

TEST(Keys, AReceiveIntoReadOnlyMemoryIsReportedAtItsPost) {
  is_reported("wrong-access", [] {
    circuit both;
    buffer const constant(both.nic.pd.get(), 0);
    both.b.receive({constant.local(0, 64)});
    both.a.run({IBV_WR_SEND, {both.a.memory.local(0, 64)}});
    EXPECT_EQ(next(both.b.recv_cq).status, IBV_WC_LOC_PROT_ERR);
    must_say("lacks IBV_ACCESS_LOCAL_WRITE");
    must_say("call:   ibv_post_recv");
  });
}

}  // namespace
}  // namespace verbs
