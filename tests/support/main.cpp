#include <gtest/gtest.h>
#include <unistd.h>

#include <chrono>
#include <csignal>

namespace {

// A hang is this field's commonest bug, so every test has a deadline. SIGALRM ends the process, and the
// last "RUN" line names the test.
class deadline_listener : public testing::EmptyTestEventListener {
  static constexpr std::chrono::seconds deadline{120};

  void OnTestStart(testing::TestInfo const & /*test*/) override { alarm(deadline.count()); }
  void OnTestEnd(testing::TestInfo const & /*test*/) override { alarm(0); }
};

}  // namespace

int main(int argc, char **argv) {
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new deadline_listener);
  return RUN_ALL_TESTS();
}
