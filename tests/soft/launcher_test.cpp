#include <gmock/gmock.h>

#include "soft/launch.h"

namespace verbs {
namespace {

using testing::HasSubstr;

TEST(the_launcher, passes_on_the_exit_status) {
  EXPECT_EQ(verbena_run({"sh", "-c", "exit 7"}).exit_code(), 7);
}

TEST(the_launcher, passes_on_a_fatal_signal) {
  auto const status = verbena_run({"sh", "-c", "kill -TERM $$"}).status;
  EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
}

TEST(the_launcher, becomes_the_command_so_that_signals_reach_it) {
  EXPECT_EQ(verbena_run({"sh", "-c", "printf $PPID"}).output, std::to_string(getpid()));
}

TEST(the_launcher, passes_on_arguments_that_look_like_its_own) {
  for (words command : {words{}, words{"--"}, words{"--chaos", "1"}, words{"--limit", "mtu=256", "--"}}) {
    command.insert(command.end(), {"printf", "<%s>", "--fabric", "a b", "", "--", "run", "--help", "[1,2]"});
    EXPECT_EQ(verbena_run(command).output, "<--fabric><a b><><--><run><--help><[1,2]>");
  }
}

TEST(the_launcher, keeps_the_library_path_behind_the_device) {
  auto const result =
      verbena_run({"env", "LD_LIBRARY_PATH=/mine", VERBENA_LAUNCHER, "run", "printenv", "LD_LIBRARY_PATH"});
  EXPECT_THAT(result.output, testing::EndsWith("/verbena:/mine\n"));
}

TEST(the_launcher, reports_a_command_that_cannot_run_as_a_shell_does) {
  EXPECT_EQ(verbena_run({"/no/such/program"}).exit_code(), 127);
  EXPECT_EQ(verbena_run({"/"}).exit_code(), 126);
}

TEST(the_launcher, needs_a_command_and_known_flags) {
  EXPECT_EQ(verbena_run({}).exit_code(), 2);
  EXPECT_EQ(verbena_run({"--fabrik", "a", "true"}).exit_code(), 2);
}

struct wrong_setting {
  char const *name;
  char const *value;
  char const *advice;
};

constexpr std::array wrong_settings{
    wrong_setting{"limit", "depth=4", "queue_depth, srq_depth"},
    wrong_setting{"limit", "entries=31", "from 1 to 30"},
    wrong_setting{"limit", "entries", "from 1 to 30"},
    wrong_setting{"limit", "entries=-1", "from 1 to 30"},
    wrong_setting{"limit", "mtu=1000", "256, 512"},
    wrong_setting{"fault", "smoke", "hold-completions, drop-link, port-down"},
    wrong_setting{"fault", "fail=malloc:1", "ibv_reg_mr"},
    wrong_setting{"fault", "fail=ibv_reg_mr:0", "fail=ibv_reg_mr:1"},
    wrong_setting{"fault", "drop-link@1s", "milliseconds"},
    wrong_setting{"fault", "drop-link@9-3", "ends before it starts"},
    wrong_setting{"chaos", "wild", "whole number"},
    wrong_setting{"profile", "other", "infiniband, roce, iwarp"},
    wrong_setting{"nic", "other", "connectx, broadcom, intel, minimal"},
    wrong_setting{"gid", "255=::1", "below 255"},
    wrong_setting{"gid", "1=::", "INDEX=ADDRESS"},
    wrong_setting{"gid", "1=192.0.2", "INDEX=ADDRESS"},
    wrong_setting{"gid", "1=::1/v3", "/v1|/v2"},
};

TEST(a_wrong_setting, is_refused_as_a_flag_with_what_is_valid) {
  for (auto const &[name, value, advice] : wrong_settings) {
    auto const result = verbena_run({std::string("--") + name, value, "true"});
    EXPECT_EQ(result.exit_code(), 2) << value;
    EXPECT_THAT(result.output, HasSubstr(advice));
  }
  EXPECT_THAT(verbena_run({"--fabric", "a/b", "true"}).output, HasSubstr("letters, digits"));
}

std::string complaint_about(char const *command, char const *argument) {
  testing::internal::CaptureStderr();
  EXPECT_THROW(support::soft_control(command, argument), std::invalid_argument) << argument;
  return testing::internal::GetCapturedStderr();
}

TEST(a_wrong_setting, is_refused_as_a_command_with_what_is_valid) {
  for (auto const &[name, value, advice] : wrong_settings)
    EXPECT_THAT(complaint_about(name, value), HasSubstr(advice));
  EXPECT_THAT(complaint_about("explode", ""), HasSubstr("fault, clear, devices, nic, limit"));
}

TEST(a_wrong_setting, in_the_environment_leaves_no_device) {
  relaunched({"env", "VERBENA_LIMIT=depth=4"}, [] {
    EXPECT_EQ(ibv_get_device_list(nullptr), nullptr);
    EXPECT_EQ(errno, EINVAL);
  });
}

using unsupported = two_ends;

TEST_F(unsupported, functions_fail_in_their_own_convention) {
  EXPECT_EQ(refusal(ibv_import_pd(nic.context.get(), 1)), EOPNOTSUPP);
  ibv_ece options{};
  EXPECT_EQ(ibv_query_ece(a.qp.get(), &options), EOPNOTSUPP);
}

TEST_F(unsupported, kinds_of_qp_are_refused) {
  ibv_qp_init_attr init{nullptr, a.send_cq.get(), a.recv_cq.get(), nullptr, {}, IBV_QPT_RAW_PACKET};
  EXPECT_EQ(refusal(ibv_create_qp(nic.pd.get(), &init)), EOPNOTSUPP);
}

}  // namespace
}  // namespace verbs
