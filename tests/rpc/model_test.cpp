#include "model.h"

namespace calls {
namespace {

using Model = testing::TestWithParam<unsigned>;

TEST_P(Model, HoldsUnderRandomCallsDeadlinesAndKills) {
  child servers([](line &parent) { model::supervise("127.0.0.1", 0, [&](int port) { parent.put(port); }); });
  auto const visit = [&]() -> task<void> {
    auto client =
        co_await rpc::connect(fmt::format("127.0.0.1:{}", servers.get<int>()), model::trial::options);
    model::trial subject(GetParam());
    co_await subject.run(client);
  };
  run(with_timeout(deadline, visit()));
  EXPECT_TRUE(servers.passed());
}

INSTANTIATE_TEST_SUITE_P(Seed, Model, testing::Range(1U, 4U));

}  // namespace
}  // namespace calls
