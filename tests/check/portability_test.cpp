// What works on this device, and fails on a NIC.
#include <sys/mman.h>

#include "check/scenario.h"

namespace verbs {
namespace {

request read_of(circuit const &both) {
  auto work = both.write();
  work.opcode = IBV_WR_RDMA_READ;
  return work;
}

void read_and_write_back(unsigned flags) {
  circuit const both;
  auto write = both.write();
  write.flags |= flags;
  post_chain(both.a, {read_of(both), write});
  EXPECT_TRUE(completes(both.a.send_cq));
  EXPECT_TRUE(completes(both.a.send_cq));
}

TEST(Portability, AWriteOfWhatAReadIsToFillNeedsAFence) {
  is_reported("missing-fence", [] { read_and_write_back(0); });
}

TEST(Portability, AFencedWriteMayFollowItsRead) {
  is_clean([] { read_and_write_back(IBV_SEND_FENCE); });
}

TEST(Portability, NoFenceHelpsAnInlineWriteOfWhatAReadIsToFill) {
  is_reported("missing-fence", [] { read_and_write_back(IBV_SEND_INLINE | IBV_SEND_FENCE); });
}

void read_twice_at_depth_one(unsigned flags) {
  loose_ends both;
  both.b.attr.max_dest_rd_atomic = 1;
  join(both.a, both.b);
  request read{IBV_WR_RDMA_READ, {both.a.memory.local(0, 8)}, both.b.memory.remote()};
  both.a.post(read);
  read.flags |= flags;
  both.a.post(read);
  EXPECT_TRUE(completes(both.a.send_cq));
  EXPECT_TRUE(completes(both.a.send_cq));
}

TEST(Portability, ReadsThatWouldBeOnTheWireTogetherNeedTheDepth) {
  is_reported("depth-mismatch", [] { read_twice_at_depth_one(0); });
}

TEST(Portability, FencedReadsNeedNoDepth) {
  is_clean([] { read_twice_at_depth_one(IBV_SEND_FENCE); });
}

TEST(Portability, AnInlineReadIsReported) {
  is_reported("wrong-flag", [] {
    circuit const both;
    auto work = read_of(both);
    work.flags |= IBV_SEND_INLINE;
    both.a.try_post(work);
  });
}

constexpr std::size_t page_size = 4096;
constexpr int private_memory = MAP_PRIVATE | MAP_ANONYMOUS;

void write_from_a_page_after(auto change) {
  circuit const both;
  void *const page = mmap(nullptr, page_size, PROT_READ | PROT_WRITE, private_memory, -1, 0);
  auto const region = own(ibv_reg_mr(both.nic.pd.get(), page, page_size, 0));
  change(page);
  auto work = both.write();
  work.local = {{reinterpret_cast<std::uintptr_t>(page), 8, region->lkey}};
  both.a.run(work);
}

TEST(Portability, ARegionWhosePagesWereReplacedIsReported) {
  is_reported("remapped-region", [] {
    write_from_a_page_after([](void *page) {
      EXPECT_EQ(mmap(page, page_size, PROT_READ | PROT_WRITE, private_memory | MAP_FIXED, -1, 0), page);
    });
    must_say("have been replaced");
  });
}

TEST(Portability, ARegionWhosePagesWereDiscardedIsReported) {
  if (VERBENA_SOFT_IS_SANITIZED != 0) GTEST_SKIP() << "a sanitized device is not preloaded";
  is_reported("remapped-region", [] {
    write_from_a_page_after([](void *page) { EXPECT_EQ(madvise(page, page_size, MADV_DONTNEED), 0); });
  });
}

TEST(Portability, AProgramMayLockAndUnlockItsRegion) {
  is_clean([] {
    write_from_a_page_after([](void *page) {
      EXPECT_EQ(mlock(page, page_size), 0);
      EXPECT_EQ(munlock(page, page_size), 0);
    });
  });
}

}  // namespace
}  // namespace verbs
