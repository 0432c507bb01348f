#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <sstream>

#include "soft/launch.h"

// Each test has a small program as its body, which runs in a process of its own under `verbena run`.
namespace verbs {

inline constexpr int error_code = 9;
inline constexpr std::string_view promise_mark = "must say: ";

inline std::size_t occurrences(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

// For the program, which alone knows its keys and addresses: the device's output must have these words.
template <class... Values>
void must_say(fmt::format_string<Values...> format, Values &&...values) {
  fmt::print("{}{}\n", promise_mark, fmt::format(format, std::forward<Values>(values)...));
  std::fflush(stdout);
}

// For a program that hangs: waits until the launcher has been told of an error.
inline bool error_is_counted() {
  std::string const files = std::getenv("VERBENA_ERROR_FILES");
  return eventually([&] { return std::filesystem::file_size(files.substr(0, files.find('\n'))) != 0; });
}

template <class Program>
launch_result run_program(words flags, Program program) {
  if (is_relaunched()) {
    program();
    must_say("{}", testing::Test::HasFailure() ? "nothing, since the program itself failed" : "");
    std::exit(0);
  }
  auto result = verbena_run(again(std::move(flags)));
  std::vector<std::string> promised;
  std::istringstream lines(std::exchange(result.output, ""));
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(promise_mark)) {
      promised.push_back(line.substr(promise_mark.size()));
    } else {
      result.output += line + '\n';
    }
  }
  EXPECT_FALSE(promised.empty()) << "the program did not run: " << result.output;
  for (auto const &each : promised) EXPECT_THAT(result.output, testing::HasSubstr(each));
  return result;
}

template <class Program>
launch_result run_checked(Program program) {
  return run_program({"--check", "--error-exitcode", std::to_string(error_code)}, program);
}

// The program gets one whole report, of that kind.
template <class Program>
void is_reported(std::string const &kind, Program program) {
  auto const result = run_checked(program);
  EXPECT_EQ(result.exit_code(), error_code) << result.output;
  EXPECT_EQ(occurrences(result.output, ": error: "), 1) << result.output;
  EXPECT_THAT(result.output, testing::ContainsRegex(": error: " + kind +
                                                    ": .+\n  call: .+\n  values: .+\n  rule: .+\n  fix: .+\n"
                                                    "  stack.*:\n    #0 .*(check_tests|\\.(cpp|h):[0-9])"));
}

template <class Program>
void is_clean(Program program) {
  auto const result = run_checked(program);
  EXPECT_EQ(result.exit_code(), 0) << result.output;
  EXPECT_THAT(result.output, testing::Not(testing::HasSubstr("verbena[")));
}

// The program gets a note of that kind, which sets no exit code.
template <class Program>
void is_noted(std::string const &kind, Program program) {
  auto const result = run_checked(program);
  EXPECT_EQ(result.exit_code(), 0) << result.output;
  EXPECT_THAT(result.output, testing::HasSubstr(": note: " + kind + ": "));
}

// Like circuit, for a program that changes the ends before it joins them.
struct loose_ends {
  explicit loose_ends(qp_options const &options = {}) : a(nic, options), b(nic, options) {}

  device nic;
  endpoint a;
  endpoint b;
};

inline request unsignalled(request work) {
  work.flags = 0;
  return work;
}

}  // namespace verbs
