#include <linux/magic.h>
#include <sys/statfs.h>

#include "soft/launch.h"
#include "verbs/window.h"

// Where a ConnectX is stricter than Soft-RoCE, so that tests/verbs cannot hold the device to it.
namespace verbs {
namespace {

using read_depth = two_ends;

TEST_F(read_depth, of_zero_leaves_only_the_right_to_write) {
  b.attr.max_dest_rd_atomic = 0;
  join(a, b);
  EXPECT_EQ(a.run(operation(IBV_WR_RDMA_WRITE)), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(operation(IBV_WR_RDMA_READ)), IBV_WC_REM_INV_REQ_ERR);
}

TEST_F(read_depth, of_the_responder_fails_the_read_beyond_it) {
  b.attr.max_dest_rd_atomic = 2;
  join(a, b);
  EXPECT_EQ(a.run(operation(IBV_WR_RDMA_READ)), IBV_WC_SUCCESS);
  post_chain(a, std::vector(3, operation(IBV_WR_RDMA_READ)));
  for (auto const status : {IBV_WC_SUCCESS, IBV_WC_SUCCESS, IBV_WC_REM_INV_REQ_ERR})
    EXPECT_TRUE(completes(a.send_cq, status));
  EXPECT_TRUE(b.reaches(IBV_QPS_ERR));
}

TEST_F(read_depth, is_kept_by_a_fence_or_by_the_initiators_own) {
  b.attr.max_dest_rd_atomic = a.attr.max_dest_rd_atomic = b.attr.max_rd_atomic = 1;
  join(a, b);
  post_chain(
      a, std::vector<request>(3, {.opcode = IBV_WR_RDMA_READ, .flags = IBV_SEND_SIGNALED | IBV_SEND_FENCE}));
  post_chain(b, std::vector<request>(3, {IBV_WR_RDMA_READ}));
  for (int count = 0; count < 3; ++count) {
    EXPECT_TRUE(completes(a.send_cq));
    EXPECT_TRUE(completes(b.send_cq));
  }
}

TEST_F(connected, cannot_invalidate_each_others_type_2_windows) {
  buffer const memory(nic.pd.get(), bindable);
  auto const window = own(ibv_alloc_mw(nic.pd.get(), IBV_MW_TYPE_2));
  ASSERT_EQ(bind_window(b, window, memory, 0, 8).status, IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(invalidation(window->rkey)), IBV_WC_MW_BIND_ERR);
  EXPECT_EQ(b.run(invalidation(window->rkey)), IBV_WC_SUCCESS);
}

TEST(file_on_a_disk, cannot_be_pinned_for_writing) {
  device const nic;
  auto const folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  struct statfs about{};
  must(statfs(folder.c_str(), &about), "statfs");
  if (about.f_type == TMPFS_MAGIC || about.f_type == OVERLAYFS_SUPER_MAGIC)
    GTEST_SKIP() << folder << " is in memory, or on an overlay that hides where it is";
  auto name = (folder / "pinned-XXXXXX").string();
  int const file = mkostemp(name.data(), O_CLOEXEC);
  must(unlink(name.c_str()) | ftruncate(file, 4096), "a scratch file");
  void *const mapped = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  auto const attempt = [&](unsigned access) {
    return refusal(ibv_reg_mr(nic.pd.get(), mapped, 4096, access));
  };
  EXPECT_EQ(attempt(IBV_ACCESS_LOCAL_WRITE), EFAULT);
  EXPECT_EQ(attempt(IBV_ACCESS_REMOTE_READ), 0);
  EXPECT_EQ(attempt(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND), 0);
  close(file);
  EXPECT_EQ(attempt(IBV_ACCESS_LOCAL_WRITE), EFAULT);
  munmap(mapped, 4096);
}

}  // namespace
}  // namespace verbs
