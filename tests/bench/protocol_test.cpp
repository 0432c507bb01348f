#include "perftest/client.h"
#include "perftest/payload.h"
#include "perftest/server.h"
#include "support/library.h"

namespace {

using bench::operation;
using bench::request;
using testing::HasSubstr;
using verbena::local_slice;
using verbena::task;

constexpr auto policy = verbena::waiting::adaptive;

// Runs `client(address)` against a real server, and gives the server's complaints.
template <class Client>
task<std::string> complaints_about(Client client) {
  std::string heard;
  std::function<void(std::string_view)> const hear = [&](std::string_view why) { heard += why; };
  auto listener = co_await verbena::listen("127.0.0.1:0");
  auto const address = listener.address();
  verbena::scope server;
  server.spawn(bench::serve(listener, policy, hear));
  co_await client(address);
  // Whatever that client did, the next is served.
  verbena::connection_options const options;
  co_await bench::measure(address, options, {operation::send, 8, 1, 2}, policy);
  server.cancel();
  co_await server.join();
  co_return heard;
}

TASK_TEST(BenchServer, RefusesRequestsBeyondItsLimits) {
  std::vector<std::pair<std::vector<std::uint8_t>, char const *>> const cases{
      {{1, 2, 3}, "not this version"},
      {request{static_cast<operation>(7), 8, 1, 1}.serialize(), "the operation is 7"},
      {request{operation::read, 0, 1, 1}.serialize(), "the size is 0"},
      {request{operation::read, request::max_size + 1, 1, 1}.serialize(), "the size is 67108865"},
      {request{operation::fetch_add, 4, 1, 1}.serialize(), "the size is 4"},
      {request{operation::send, 8, 257, 1000}.serialize(), "the depth is 257"},
      {request{operation::send, request::max_size, 64, 64}.serialize(), "times the depth is 4294967296"},
      {request{operation::send, 8, 1, request::max_count + 1}.serialize(), "the count is 10000001"},
  };
  auto const client = [&](std::string const &address) -> task<void> {
    for (auto const &each : cases) {
      auto const failure = co_await support::failure_of(verbena::connect(address, {.user_data = each.first}));
      EXPECT_THAT(failure, support::fails_with(verbena::errc::rejected, each.second));
    }
  };
  auto const heard = co_await complaints_about(client);
  EXPECT_THAT(heard, HasSubstr("the depth is 257"));
}

task<std::string> complaint_about_a_flipped(std::size_t offset) {
  auto const client = [&](std::string const &address) -> task<void> {
    auto const asked = request{operation::send, 100, 1, 1}.serialize();
    auto const link = co_await verbena::connect(address, {.user_data = asked});
    co_await link->receive();
    co_await link->receive();
    bench::payloads const message(*link->pd_ptr(), 1, 100);
    message[0].bytes()[offset] ^= std::byte{4};
    static_cast<void>(co_await verbena::as_result(link->send(message[0])));
    co_await link->closed();
  };
  co_return co_await complaints_about(client);
}

TASK_TEST(BenchServer, NoticesOneWrongBitInAMessage) {
  auto const of_number = co_await complaint_about_a_flipped(0);
  EXPECT_THAT(of_number, HasSubstr("wrong data: a byte of a payload's number"));
  auto const of_body = co_await complaint_about_a_flipped(99);
  EXPECT_THAT(of_body, HasSubstr("wrong data: byte 99"));
}

// What the client says of a server that flips a bit of its memory before the first operation and after it.
task<std::string> error_from_bad_memory(operation what, std::uint32_t size) {
  auto listener = co_await verbena::listen("127.0.0.1:0");
  auto const address = listener.address();
  auto const server = [&]() -> task<void> {
    auto const link = co_await listener.accept();
    bench::payloads const slots(*link->pd_ptr(), 1, size, verbena::access::all);
    auto const spoil = [&] { slots[0].bytes().back() ^= std::byte{4}; };
    spoil();
    auto const hello = bench::greeting{slots.memory().remote(), policy}.serialize();
    co_await link->send(hello.data(), hello.size());
    co_await link->send(local_slice());
    if (what == operation::send) co_await link->recv(slots[0]);
    if (what == operation::write_imm) co_await link->recv(local_slice());
    if (what == operation::send || what == operation::write_imm) spoil();
    static_cast<void>(
        co_await verbena::as_result(link->send(what == operation::send ? slots[0] : local_slice())));
    co_await link->closed();
  };
  verbena::connection_options const options;
  try {
    co_await verbena::when_all(server(), bench::measure(address, options, {what, size, 1, 1}, policy));
  } catch (std::runtime_error const &failure) {
    co_return failure.what();
  }
  co_return "nothing";
}

TASK_TEST(BenchClient, NoticesWrongDataInEachKindOfOperation) {
  auto const echoed = co_await error_from_bad_memory(operation::send, 100);
  EXPECT_THAT(echoed, HasSubstr("wrong data: byte 99"));
  auto const read = co_await error_from_bad_memory(operation::read, 100);
  EXPECT_THAT(read, HasSubstr("wrong data: byte 99"));
  auto const written = co_await error_from_bad_memory(operation::write_imm, 100);
  EXPECT_THAT(written, HasSubstr("wrong data: written byte 99"));
  auto const added = co_await error_from_bad_memory(operation::fetch_add, 8);
  EXPECT_THAT(added, HasSubstr("wrong data: an atomic's old value"));
}

TEST(BenchClient, TakesPercentilesByNearestRank) {
  std::vector<bench::microseconds> samples;
  for (int value = 2000; value > 0; --value) samples.emplace_back(value);
  auto const found = bench::percentiles_of(samples);
  EXPECT_EQ(found.p50.count(), 1000);
  EXPECT_EQ(found.p99.count(), 1980);
  EXPECT_EQ(found.p999.count(), 1998);
}

}  // namespace
