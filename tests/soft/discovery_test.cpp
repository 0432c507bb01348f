// For programs that look for a device themselves.
#include <dlfcn.h>
#include <unistd.h>

#include <fstream>

#include "soft/launch.h"

namespace verbs {
namespace {

TEST(Discovery, TheDeviceShowsInSysAndDev) {
  if (VERBENA_SOFT_IS_SANITIZED != 0) GTEST_SKIP() << "a sanitized device is not preloaded";
  relaunched({"--devices", "2", "--nic", "connectx"}, [] {
    std::string state;
    std::getline(std::ifstream("/sys/class/infiniband/verbena1/ports/1/state"), state);
    EXPECT_EQ(state, "4: ACTIVE");
    EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator("/sys/class/infiniband")), 2);
    EXPECT_EQ(std::filesystem::read_symlink("/sys/class/infiniband/verbena0/device/driver").filename(),
              "mlx5_core");
    EXPECT_EQ(access("/dev/infiniband/uverbs0", R_OK | W_OK), 0);
    EXPECT_NE(access("/sys/class/infiniband/verbena2", F_OK), 0);
  });
}

TEST(Discovery, LookingAtAFileLeavesTheLoadersErrorAlone) {
  EXPECT_EQ(dlopen("/no/such/library.so", RTLD_NOW), nullptr);
  EXPECT_EQ(eaccess("/", F_OK), 0);
  EXPECT_NE(dlerror(), nullptr);
}

}  // namespace
}  // namespace verbs
