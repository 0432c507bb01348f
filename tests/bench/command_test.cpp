#include <gmock/gmock.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <set>

#include "process.h"

namespace {

using testing::HasSubstr;
using words = std::vector<std::string>;

// `verbena bench`, with its errors mixed into its output.
struct command : bench::child {
  explicit command(words arguments)
      : child([&](bench::line_socket const &) {
          dup2(STDOUT_FILENO, STDERR_FILENO);
          arguments.insert(arguments.begin(), {VERBENA_PROGRAM, "bench"});
          bench::become(arguments);
        }) {}

  std::string output() const {
    std::string all;
    while (auto const line = next_line()) all += *line + '\n';
    return all;
  }
};

std::string output_of(words const &arguments) {
  command run(arguments);
  auto output = run.output();
  EXPECT_NO_THROW(run.finish()) << output;
  return output;
}

nlohmann::json results_of(words arguments) {
  arguments.insert(arguments.end(), {"--json", "--count", "20"});
  return nlohmann::json::parse(output_of(arguments)).at("results");
}

TEST(BenchCommand, MeasuresEveryOperationAtEverySizeAndDepth) {
  std::set<std::tuple<std::string, int, int>> seen;
  for (auto const &each : results_of({"--size", "3,5K", "--depth", "1,7", "--waiting", "sleep"})) {
    seen.emplace(each.at("operation"), each.at("size"), each.at("depth"));
    auto const &latency = each.at("latency_us");
    EXPECT_GT(latency.at("p50"), 0);
    EXPECT_LE(latency.at("p50"), latency.at("p99"));
    EXPECT_LE(latency.at("p99"), latency.at("p999"));
    EXPECT_DOUBLE_EQ(each.at("bytes_per_second"),
                     each.at("operations_per_second").get<double>() * each.at("size").get<double>());
  }
  EXPECT_EQ(seen.size(), 5U * 2 * 2 + 2 * 2);
  EXPECT_TRUE(seen.contains({"write-imm", 5120, 7}));
  EXPECT_TRUE(seen.contains({"compare-swap", 8, 7}));
}

TEST(BenchCommand, ReadsNumbersAsDecimal) {
  auto const json =
      output_of({"--op", "read", "--size", "010", "--depth", "010", "--count", "020", "--json"});
  auto const result = nlohmann::json::parse(json).at("results").at(0);
  EXPECT_EQ(result.at("size"), 10);
  EXPECT_EQ(result.at("depth"), 10);
  EXPECT_EQ(result.at("count"), 20);
}

TEST(BenchCommand, GivesItsOwnPeerEachWaitingPolicy) {
  words seen;
  for (auto const &each :
       results_of({"--op", "send", "--size", "8", "--depth", "4", "--waiting", "adaptive,busy-poll,sleep"})) {
    EXPECT_EQ(each.at("waiting"), each.at("server_waiting"));
    seen.push_back(each.at("waiting"));
  }
  EXPECT_THAT(seen, testing::ElementsAre("adaptive", "busy-poll", "sleep"));
}

TEST(BenchCommand, ServesOneClientAfterAnother) {
  command const server({"--listen", "127.0.0.1:0", "--tcp", "--waiting", "sleep"});
  auto const line = server.read_line();
  auto const address = line.substr(line.rfind(' ') + 1);
  for (std::string const operation : {"send", "read"}) {
    auto const results = results_of({"--tcp", "--op", operation, "--size", "8", "--depth", "256", address});
    EXPECT_EQ(results.at(0).at("operation"), operation);
    EXPECT_EQ(results.at(0).at("server_waiting"), "sleep");
  }
}

TEST(BenchCommand, PrintsAPlainTableIntoAPipe) {
  auto const output = output_of({"--op", "read", "--size", "8", "--count", "20"});
  EXPECT_THAT(output, HasSubstr("p99.9"));
  EXPECT_EQ(output.find_first_of("\r\x1b"), std::string::npos);
}

TEST(BenchCommand, RefusesBadArguments) {
  std::pair<words, char const *> const cases[]{
      {{"--op", "jump"}, "compare-swap"},
      {{"--size", "0"}, "--size"},
      {{"--size", "4G"}, "--size"},
      {{"--depth", "257"}, "256"},
      {{"--count", "-1"}, "--count"},
      {{"--size", "64M", "--depth", "3"}, "the size times the depth is 201326592"},
      {{"--waiting", "never"}, "busy-poll"},
      {{""}, "PEER: it is empty"},
      {{"--cores", "0,0,0"}, "one or two"},
      {{"--listen", "127.0.0.1:0", "--json"}, "excludes"},
      {{"--listen", "127.0.0.1:0", "--waiting", "sleep,adaptive"}, "one policy"},
      {{"--device", "absent"}, "absent"},
  };
  for (auto const &[arguments, message] : cases) {
    command run(arguments);
    EXPECT_THAT(run.output(), HasSubstr(message));
    EXPECT_THROW(run.finish(), std::runtime_error) << message;
  }
}

}  // namespace
