#include "support/process.h"

namespace hostile {
namespace {

TEST(Child, RefusesToBeSignalledOrAwaitedOnceItIsGone) {
  support::child gone([](support::line & /*parent*/) {});
  ASSERT_TRUE(gone.passed());
  EXPECT_THROW(gone.stop(), std::logic_error);
  EXPECT_THROW(gone.resume(), std::logic_error);
  EXPECT_THROW(static_cast<void>(gone.passed()), std::logic_error);
}

}  // namespace
}  // namespace hostile
