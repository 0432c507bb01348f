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

TEST(Portability, AnInlineReadIsReported) {
  is_reported("wrong-flag", [] {
    circuit const both;
    auto work = read_of(both);
    work.flags |= IBV_SEND_INLINE;
    both.a.try_post(work);
  });
}

TEST(Portability, ARegionWhosePagesWereReplacedIsReported) {
  is_reported("remapped-region", [] {
    constexpr std::size_t size = 4096;
    constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    circuit const both;
    void *const page = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    auto const region = own(ibv_reg_mr(both.nic.pd.get(), page, size, 0));
    EXPECT_EQ(mmap(page, size, PROT_READ | PROT_WRITE, flags | MAP_FIXED, -1, 0), page);
    auto work = both.write();
    work.local = {{reinterpret_cast<std::uintptr_t>(page), 8, region->lkey}};
    both.a.run(work);
    must_say("have been replaced");
  });
}

}  // namespace
}  // namespace verbs
