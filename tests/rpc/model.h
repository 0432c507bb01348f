#include <sys/mman.h>

#include <deque>
#include <list>

#include "fixture.h"
#include "support/process.h"

// Random calls with bulk data, under deadlines, against servers that block and are killed. The model:
// - one that succeeds has run, and has its reply and all its bytes;
// - one whose error says that it took no effect has not run, and only an idempotent one runs twice;
// - once it has ended, no byte of its buffers changes, and the server reads none.
namespace calls {
namespace {

constexpr unsigned most_calls = 600;
constexpr unsigned servers = 4;
constexpr std::size_t longest_bulk = 96 * kib;
constexpr std::byte poison{0xee};

struct job {
  std::uint32_t number;
  std::uint32_t microseconds;
  std::uint32_t blocks;  // the whole loop
};
constexpr rpc::method<job, std::uint32_t> once{"work"};
constexpr rpc::method<job, std::uint32_t> repeatable{"work", rpc::repeat::idempotent};

// Every process shares it.
struct record {
  std::array<std::atomic<unsigned>, most_calls> runs;
  std::atomic<unsigned> wrong_pulls;
};

std::byte mark_of(std::uint32_t number) { return static_cast<std::byte>(number % 200); }
bool is_all(std::span<std::byte const> range, std::byte value) {
  return range.empty() ||
         (range[0] == value && std::memcmp(range.data(), range.data() + 1, range.size() - 1) == 0);
}

task<void> be_server(line &parent, record &shared) {
  auto service = co_await rpc::listen(fmt::format("127.0.0.1:{}", parent.get<int>()));
  service.handle(once, [&](job asked, rpc::call &call) -> task<std::uint32_t> {
    ++shared.runs.at(asked.number);
    std::chrono::microseconds const pause(asked.microseconds);
    bytes data(call.from_length());
    co_await call.pull(data);
    shared.wrong_pulls += is_all(data, mark_of(asked.number)) ? 0 : 1;
    data.assign(call.into_length(), mark_of(asked.number + 1));
    co_await call.push(std::span(data).first(data.size() / 2));
    if (asked.blocks != 0) std::this_thread::sleep_for(pause);
    if (asked.blocks == 0) co_await uncancellable(sleep_for(pause));
    co_await uncancellable(call.push(std::span(data).subspan(data.size() / 2), data.size() / 2));
    co_return asked.number;
  });
  parent.put(std::stoi(service.address().substr(service.address().rfind(':') + 1)));
  co_await service.serve();
}

class trial {
 public:
  explicit trial(unsigned seed) : random_(seed) {
    for (unsigned count = 0; count < servers; ++count)
      servers_.emplace_back([this](line &parent) { verbena::run(be_server(parent, *shared_)); });
  }
  trial(trial const &) = delete;
  ~trial() { munmap(shared_, sizeof(record)); }

  task<void> run() {
    servers_.front().put(0);
    port_ = servers_.front().get<int>();
    auto client = co_await rpc::connect(fmt::format("127.0.0.1:{}", port_), {.qp = {.grace = 10ms}});
    scope lanes;
    for (int count = 0; count < 8; ++count) lanes.spawn(lane(client));
    co_await lanes.join();
    co_await sleep_for(2 * a_moment);
    while (!ended_.empty()) take_memory(client, 0);
    for (unsigned number = 0; number < most_calls; ++number) {
      EXPECT_GE(shared_->runs.at(number), bounds_.at(number).first) << number;
      EXPECT_LE(shared_->runs.at(number), bounds_.at(number).second) << number;
    }
    EXPECT_EQ(shared_->wrong_pulls, 0U);
    EXPECT_GT(successes_, 0U);
    EXPECT_LT(successes_, most_calls);
  }

 private:
  std::uint32_t below(std::size_t bound) { return static_cast<std::uint32_t>(random_() % bound); }

  // A buffer rests for a while, so that a late write is seen.
  std::shared_ptr<local_mr> take_memory(rpc::client &client, std::size_t resting) {
    if (ended_.size() <= resting) return client.pd_ptr()->allocate(2 * longest_bulk);
    auto oldest = std::move(ended_.front());
    ended_.pop_front();
    EXPECT_TRUE(is_all(oldest->bytes(), poison));
    return oldest;
  }

  void replace_server() {
    servers_.pop_front();
    servers_.front().put(port_);
  }

  task<void> lane(rpc::client &client) {
    while (next_ < most_calls) {
      auto const number = next_++;
      if (number % (most_calls / servers) == 0 && number != 0) replace_server();
      co_await attempt(client, number);
    }
  }

  task<void> attempt(rpc::client &client, std::uint32_t number) {
    auto const memory = take_memory(client, 16);
    auto const any_size = [&] {
      return std::array<std::size_t, 3>{0, below(4096), below(longest_bulk)}.at(below(3));
    };
    rpc::bulk const lent{memory->slice(0, any_size()), memory->slice(longest_bulk, any_size())};
    std::memset(lent.from.addr(), static_cast<int>(mark_of(number)), lent.from.length());
    bool const blocks = below(60) == 0;
    job const asked{number, blocks ? 25'000 : below(2000), blocks ? 1U : 0U};
    bool const repeats = below(2) == 0;
    std::chrono::microseconds const limit = below(3) == 0 ? std::chrono::microseconds(below(3000)) : deadline;
    auto const outcome =
        co_await as_result(with_timeout(limit, client.call(repeats ? repeatable : once, asked, lent)));
    if (outcome) {
      ++successes_;
      EXPECT_TRUE(*outcome == number && is_all(lent.into.bytes(), mark_of(number + 1))) << number;
    }
    bool const may_have_run = outcome || outcome.error().may_have_taken_effect();
    bounds_.at(number) = {outcome ? 1 : 0, !may_have_run ? 0 : repeats ? 3 : 1};
    std::memset(memory->addr(), static_cast<int>(poison), memory->length());
    ended_.push_back(memory);
  }

  record *const shared_ =
      new (mmap(nullptr, sizeof(record), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) record{};
  std::mt19937 random_;
  std::list<child> servers_;
  int port_ = 0;
  std::uint32_t next_ = 0;
  unsigned successes_ = 0;
  std::array<std::pair<unsigned, unsigned>, most_calls> bounds_{};  // of how often each has run
  std::deque<std::shared_ptr<local_mr>> ended_;
};

using Model = testing::TestWithParam<unsigned>;

TEST_P(Model, HoldsUnderRandomCallsDeadlinesAndKills) {
  trial subject(GetParam());
  run(with_timeout(deadline, subject.run()));
}

INSTANTIATE_TEST_SUITE_P(Seed, Model, testing::Range(1U, 4U));

}  // namespace
}  // namespace calls
