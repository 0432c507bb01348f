#pragma once

#include <sys/mman.h>

#include <deque>

#include "fixture.h"
#include "support/process.h"

// Random calls with bulk data, under deadlines, against servers that block and are killed. The model:
// - one that succeeds has run, and has its reply and all its bytes;
// - one whose error says that it took no effect has not run, and only an idempotent one runs twice;
// - once it has ended, no byte of its buffers changes, and the server reads none.
namespace calls::model {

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

// Every server shares it.
struct record {
  std::array<unsigned, most_calls> runs;
  unsigned wrong_pulls;
};
constexpr rpc::method<std::uint32_t, void> die_within{"die_within"};  // microseconds
constexpr rpc::method<void, record> report{"report", rpc::repeat::idempotent};
constexpr rpc::method<void, void> quit{"quit"};

inline std::byte mark_of(std::uint32_t number) { return static_cast<std::byte>(number % 200); }
inline bool is_all(std::span<std::byte const> range, std::byte value) {
  return range.empty() ||
         (range[0] == value && std::memcmp(range.data(), range.data() + 1, range.size() - 1) == 0);
}

inline task<void> be_server(line &parent, std::string host, record &shared) {
  auto service = co_await rpc::listen(fmt::format("{}:{}", host, parent.get<int>()));
  service.handle(die_within, [](std::uint32_t microseconds) { ualarm(1 + microseconds, 0); });
  service.handle(report, [&] { return shared; });
  service.handle(quit, [&] { service.stop(deadline); });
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

// Runs one server after another on the same port, until one is told to quit.
inline void supervise(std::string const &host, int port, std::function<void(int)> const &is_listening) {
  auto &shared = *new (
      mmap(nullptr, sizeof(record), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) record{};
  for (unsigned count = 0; count < servers; ++count) {
    child server([&](line &parent) { verbena::run(be_server(parent, host, shared)); });
    server.put(port);
    port = server.get<int>();
    if (count == 0) is_listening(port);
    if (server.passed()) {
      EXPECT_GT(count, 0U) << "no server was killed";
      return;
    }
  }
  ADD_FAILURE() << "the last server died";
}

class trial {
 public:
  explicit trial(unsigned seed) : random_(seed) {}

  static constexpr rpc::client_options options{.qp = {.grace = 10ms}};

  task<void> run(rpc::client &client) {
    scope lanes;
    for (int count = 0; count < 8; ++count) lanes.spawn(lane(client));
    co_await lanes.join();
    co_await sleep_for(2 * a_moment);
    while (!ended_.empty()) take_memory(client, 0);
    auto const seen = co_await client.call(report);
    for (unsigned number = 0; number < most_calls; ++number) {
      EXPECT_GE(seen.runs.at(number), bounds_.at(number).first) << number;
      EXPECT_LE(seen.runs.at(number), bounds_.at(number).second) << number;
    }
    EXPECT_EQ(seen.wrong_pulls, 0U);
    EXPECT_GT(successes_, 0U);
    EXPECT_LT(successes_, most_calls);
    co_await client.call(quit);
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

  task<void> lane(rpc::client &client) {
    while (next_ < most_calls) {
      auto const number = next_++;
      if (number % (most_calls / servers) == 0 && number != 0)
        static_cast<void>(co_await as_result(client.call(die_within, below(2000))));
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

  std::mt19937 random_;
  std::uint32_t next_ = 0;
  unsigned successes_ = 0;
  std::array<std::pair<unsigned, unsigned>, most_calls> bounds_{};  // of how often each has run
  std::deque<std::shared_ptr<local_mr>> ended_;
};

}  // namespace calls::model
