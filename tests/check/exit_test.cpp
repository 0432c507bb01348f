#include "check/scenario.h"
#include "support/expected_mistake.h"

namespace verbs {
namespace {

void post_too_early() { EXPECT_EQ(loose_ends().a.try_post({}), EINVAL); }

launch_result shell(std::string const &script) {
  return verbena_run({"--error-exitcode", "9", "sh", "-c", script});
}

TEST(ExitCode, AGrandchildThatIsKilledAfterItsReportSetsIt) {
  is_reported("wrong-state", [] {
    support::child parent([](support::line &) {
      support::child const grandchild([](support::line &peer) {
        closefrom(peer.fd() + 1);
        post_too_early();
        peer.signal();
        peer.wait();
      });
      grandchild.wait();
    });
    EXPECT_TRUE(parent.passed());
  });
}

TEST(ExitCode, WithoutTheFlagAReportLeavesTheStatusAlone) {
  auto const result = run_program({"--check"}, [] {
    post_too_early();
    must_say("error: wrong-state");
  });
  EXPECT_EQ(result.exit_code(), 0);
}

TEST(ExitCode, TheCommandsOwnPassesThrough) {
  EXPECT_EQ(shell("exit 3").exit_code(), 3);
  EXPECT_EQ(verbena_run({"--error-exitcode", "9", "/no/such/program"}).exit_code(), 127);
  auto const killed = shell("kill -TERM $$");
  EXPECT_TRUE(WIFSIGNALED(killed.status) && WTERMSIG(killed.status) == SIGTERM);
}

TEST(ExitCode, ASignalToTheLauncherReachesTheCommand) {
  EXPECT_EQ(
      shell("trap 'exit 4' USR1; kill -USR1 $PPID; for i in $(seq 1000); do sleep 0.01; done").exit_code(),
      4);
}

TEST(ExitCode, OneThatAShellCannotSeeIsRefused) {
  auto const result = verbena_run({"--error-exitcode", "256", "true"});
  EXPECT_NE(result.exit_code(), 0);
  EXPECT_THAT(result.output, testing::HasSubstr("255"));
}

TEST(Leftovers, TheyAreANoteAndNoError) {
  auto const result = run_checked([] {
    static auto const *const kept = new device;
    ASSERT_TRUE(kept->pd);
    must_say("note: leftovers");
    must_say("1 PD, 1 context");
  });
  EXPECT_EQ(result.exit_code(), 0);
}

TEST(Expecting, SilencesOneKindForAWhile) {
  is_reported("wrong-state", [] {
    support::soft_control("expect", "wrong-state");
    post_too_early();
    EXPECT_EQ(support::soft_control("unexpect", "wrong-state"), 1);
    support::expected_mistake const other("wrong-key");
    post_too_early();
  });
}

TEST(Expecting, AnUnknownKindIsRefused) {
  EXPECT_THROW(support::soft_control("expect", "anything"), std::invalid_argument);
  EXPECT_THROW(support::soft_control("unexpect", "wrong-key"), std::invalid_argument);
}

}  // namespace
}  // namespace verbs
