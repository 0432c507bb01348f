#include <gtest/gtest.h>

// Cases for verbena_discover_tests to find.
namespace {

TEST(Plain, RunsAlone) { EXPECT_EQ(testing::UnitTest::GetInstance()->test_to_run_count(), 1); }

using Valued = testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(Odd, Valued, testing::Values("a;b [c", "  d.\n"));

TEST_P(Valued, GetsTheFlags) { EXPECT_STREQ(std::getenv("VERBENA_DEVICES"), "2"); }

}  // namespace
