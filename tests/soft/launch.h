#pragma once

#include <spawn.h>

#include <filesystem>

#include "support/soft_device.h"
#include "verbs/fixture.h"

namespace verbs {

using words = std::vector<std::string>;

struct launch_result {
  int exit_code() const { return WIFEXITED(status) ? WEXITSTATUS(status) : -1; }

  int status = 0;
  std::string output;  // standard output and error
};

inline launch_result verbena_run(words arguments) {
  arguments.insert(arguments.begin(), {VERBENA_LAUNCHER, "run"});
  std::vector<char *> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(), [](std::string &word) { return word.data(); });
  int ends[2];
  must(pipe2(ends, O_CLOEXEC), "pipe2");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int const stream : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  pid_t pid = 0;
  must(posix_spawn(&pid, pointers[0], &actions, nullptr, pointers.data(), environ), "posix_spawn");
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  launch_result result;
  for (char next = 0; read(ends[0], &next, 1) == 1;) result.output += next;
  close(ends[0]);
  waitpid(pid, &result.status, 0);
  return result;
}

inline bool is_relaunched() { return std::getenv("VERBENA_TEST_RELAUNCHED") != nullptr; }

// Adds the command that runs the current test.
inline words again(words flags) {
  auto const &test = *testing::UnitTest::GetInstance()->current_test_info();
  flags.insert(flags.end(),
               {"env", "VERBENA_TEST_RELAUNCHED=1", std::filesystem::read_symlink("/proc/self/exe"),
                std::string("--gtest_filter=") + test.test_suite_name() + '.' + test.name()});
  return flags;
}

// Starts the current test again under `verbena run FLAGS`, where it runs `body` in place of this call.
template <class Body>
void relaunched(words flags, Body body) {
  constexpr int passed = 42;  // A filter that matched no test would give 0.
  if (is_relaunched()) {
    body();
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : passed);
  }
  auto const result = verbena_run(again(std::move(flags)));
  EXPECT_EQ(result.exit_code(), passed) << result.output;
}

// For a setting that must work both as a flag and through verbena_soft_control.
struct either_way : testing::TestWithParam<std::string> {
  template <class Body>
  static void with(std::string const &setting, words const &values, Body body) {
    if (GetParam() == "flag") {
      words flags;
      for (auto const &value : values) flags.insert(flags.end(), {"--" + setting, value});
      relaunched(flags, body);
      return;
    }
    support::child changed([&](support::line &) {
      for (auto const &value : values) support::soft_control(setting.c_str(), value.c_str());
      body();
    });
    EXPECT_TRUE(changed.passed());
  }

  static auto ways() { return testing::Values("flag", "control"); }
  static std::string name(testing::TestParamInfo<std::string> const &way) { return way.param; }
};

// Two connected endpoints, for a test that must change a setting before it opens the device.
struct circuit {
  explicit circuit(qp_options const &options = {}) : a(nic, options), b(nic, options) {
    a.attr.path_mtu = b.attr.path_mtu = nic.link.active_mtu;
    a.be_impatient();
    join(a, b);
  }

  request write(std::uint32_t length = 8, std::uint64_t id = 0) const {
    return {IBV_WR_RDMA_WRITE, {a.memory.local(0, length)}, b.memory.remote(), id};
  }

  device nic;
  endpoint a;
  endpoint b;
};

}  // namespace verbs
