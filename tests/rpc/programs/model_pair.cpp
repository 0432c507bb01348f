// The model of calls, with its servers on one host and its client on another. tests/kernel arranges those.
#include "../model.h"

namespace {

using namespace calls;

constexpr int first_port = 7481;
constexpr int seeds = 3;

task<void> visit(std::string address, unsigned seed) {
  auto client = co_await as_result(rpc::connect(address, model::trial::options));
  // The server starts at about the same time.
  while (!client && client.error().cause() == std::errc::connection_refused) {
    co_await sleep_for(200ms);
    client = co_await as_result(rpc::connect(address, model::trial::options));
  }
  model::trial subject(seed);
  co_await subject.run(*client);
}

}  // namespace

// With no argument, it is the servers.
int main(int argc, char **argv) {
  for (int seed = 1; seed <= seeds; ++seed) {
    if (argc == 1) {
      model::supervise("", first_port + seed, [](int /*port*/) {});
    } else {
      run(with_timeout(2 * deadline,
                       visit(fmt::format("{}:{}", argv[1], first_port + seed), static_cast<unsigned>(seed))));
    }
    fmt::print("the model of calls, seed {}: {}\n", seed, testing::Test::HasFailure() ? "failed" : "holds");
    std::fflush(stdout);
  }
  return testing::Test::HasFailure() ? 1 : 0;
}
