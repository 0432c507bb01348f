#include <set>

#include "fixture.h"
#include "hostile/allocations.h"

namespace calls {

struct point {
  int x, y;
};

// It travels as text.
struct temperature {
  std::string degrees;
};

}  // namespace calls

template <>
struct verbena::rpc::codec<calls::temperature> {
  static std::string name() { return "temperature"; }
  static std::string encode(calls::temperature const &value) { return value.degrees + "C"; }
  static calls::temperature decode(std::span<std::byte const> bytes) {
    auto const text = codec<std::string>::decode(bytes);
    if (!text.ends_with('C') || text.starts_with('?')) throw std::invalid_argument("it has no number");
    return {text.substr(0, text.size() - 1)};
  }
};

namespace calls {
namespace {

TASK_TEST(Call, CarriesEveryKindOfValue) {
  constexpr rpc::method<point, point> flip{"flip"};
  constexpr rpc::method<bytes, void> keep{"keep"};
  constexpr rpc::method<void, bytes> fetch{"fetch"};
  server far(co_await rpc::listen("127.0.0.1:0"));
  bytes kept;
  far.service.handle(flip, [](point given) { return point{given.y, given.x}; });
  far.service.handle(keep, [&](bytes const &given) -> task<void> {
    co_await yield();
    kept = given;
  });
  far.service.handle(fetch, [&] { return kept; });
  auto client = co_await far.connect();
  EXPECT_EQ(co_await client.call(echo, "hello"), "hello");
  EXPECT_EQ((co_await client.call(flip, point{1, 2})).x, 2);
  for (std::size_t const size : {0U, 1U, 8192U, 65'528U, 65'529U, 1'000'000U}) {
    co_await client.call(keep, noise(size, 1));
    EXPECT_TRUE(co_await client.call(fetch) == noise(size, 1)) << size;
  }
}

TASK_TEST(Call, RepliesComeInAnyOrder) {
  server far(co_await rpc::listen("127.0.0.1:0"));
  auto client = co_await far.connect();
  scope first;
  first.spawn(client.call(hang));
  co_await until([&] { return far.hanging == 1; });
  co_await expect_working(client);
  far.let_go.set();
  co_await first.join();
}

TASK_TEST(Call, ThatIsWrongFailsAloneAndWithItsCause) {
  constexpr rpc::method<int, int> absent{"absent"};
  constexpr rpc::method<double, std::uint64_t> mistyped{"twice"};
  constexpr rpc::method<int, std::string> misbehave{"misbehave"};
  constexpr rpc::method<temperature, temperature> doubt{"doubt"};
  server far(co_await rpc::listen("127.0.0.1:0", {.limits = {.longest = 100}}));
  far.service.handle(misbehave, [](int how) -> task<std::string> {
    if (how == 0) throw std::runtime_error("no\nluck");
    if (how == 1) throw how;  // NOLINT(bugprone-std-exception-baseclass)
    co_return std::string(101, 'x');
  });
  far.service.handle(doubt, [](temperature given) { return temperature{'?' + given.degrees}; });
  auto client = co_await far.connect();
  scope bystander;
  bystander.spawn(client.call(hang));

  auto const expect = [](error const &why, errc code, char const *words, bool has_run) {
    EXPECT_THAT(why, fails_with(code, words));
    EXPECT_EQ(why.may_have_taken_effect(), has_run) << why.what();
  };
  temperature const sound{"20"};
  temperature const unsound{"?"};
  expect(co_await failure_of(client.call(absent, 1)), errc::unknown_method, "\"absent\"", false);
  expect(co_await failure_of(client.call(mistyped, 1)), errc::wrong_type, "uint64 -> uint64", false);
  expect(co_await failure_of(client.call(echo, std::string(101, 'x'))), errc::too_long, "server takes 100",
         false);
  expect(co_await failure_of(client.call(misbehave, 0)), errc::handler_failed, "no\\nluck", true);
  expect(co_await failure_of(client.call(misbehave, 1)), errc::handler_failed, "no std::exception", true);
  expect(co_await failure_of(client.call(misbehave, 2)), errc::too_long, "reply has 101", true);
  expect(co_await failure_of(client.call(doubt, unsound)), errc::wrong_type, "request is no temperature",
         false);
  expect(co_await failure_of(client.call(doubt, sound)), errc::wrong_type, "reply", true);
  far.let_go.set();
  co_await bystander.join();
}

TASK_TEST(Deadline, ReachesTheHandlerAndFailsThatCallAlone) {
  server far(co_await rpc::listen("127.0.0.1:0"));
  auto client = co_await far.connect();
  std::stop_source stop;
  scope stopped;
  stopped.spawn(failure_of(with_stop_token(stop.get_token(), client.call(hang))));
  auto const why = co_await failure_of(with_timeout(a_moment, client.call(hang)));
  EXPECT_THAT(why, fails_with(std::errc::timed_out, "\"hang\" timed out"));
  EXPECT_TRUE(why.may_have_taken_effect());
  co_await expect_working(client);
  co_await until([&] { return far.hanging == 1; });
  stop.request_stop();
  co_await until([&] { return far.hanging == 0; });
  EXPECT_EQ(far.cancelled_with, std::errc::operation_canceled);
  co_await stopped.join();
}

TASK_TEST(Deadline, ThatHasPassedSendsNothing) {
  server far(co_await rpc::listen("127.0.0.1:0"));
  auto client = co_await far.connect();
  auto const too_late = [&]() -> task<error> {
    co_await failure_of(sleep_for(1h));
    co_return co_await failure_of(client.call(echo, "x"));
  };
  EXPECT_FALSE((co_await with_timeout(1ms, too_late())).may_have_taken_effect());
  co_await expect_working(client);
  EXPECT_EQ(far.service.stats().at(0).calls, 0U);
}

TASK_TEST(Deadline, IsToldApartFromACancellationByTheHandler) {
  server far(co_await rpc::listen("127.0.0.1:0"));
  auto client = co_await far.connect();
  while (!far.cancelled_with) co_await failure_of(with_timeout(a_moment, client.call(hang)));
  EXPECT_EQ(far.cancelled_with, std::errc::timed_out);
}

TASK_TEST(Call, WhoseTaskIsDestroyedAtAnyTurnGivesItsSlotBack) {
  server far(co_await rpc::listen("127.0.0.1:0", {.limits = {.calls = 1}}));
  auto client = co_await far.connect();
  for (int turns = 0; turns < 20; ++turns) {
    scope doomed;
    doomed.spawn(client.call(echo, std::string(turns % 2 == 0 ? 5 : 100'000, 'x')));
    doomed.spawn(client.call(hang));
    for (int turn = 0; turn < turns / 2; ++turn) co_await yield();
  }
  co_await expect_working(client);
  EXPECT_EQ(far.hanging, 0);
}

TEST(Call, WhoseTaskIsDestroyedBetweenTwoStepsOfItsLoopCancelsItsHandler) {
  loop guest;
  std::optional<server> far;
  std::optional<rpc::client> client;
  std::optional<scope> doomed(std::in_place);
  auto const begin = [&]() -> task<void> {
    far.emplace(co_await rpc::listen("127.0.0.1:0"));
    client = co_await far->connect();
    doomed->spawn(client->call(hang));
    co_await until([&] { return far->hanging == 1; });
  };
  auto const finish = [&]() -> task<void> {
    co_await until([&] { return far->hanging == 0; });
    far.reset();
  };
  guest.run(with_timeout(deadline, begin()));
  doomed.reset();
  guest.run(with_timeout(deadline, finish()));
}

TASK_TEST(Threads, ShareAServersClientsAndMayAllCallThroughOne) {
  constexpr rpc::method<void, std::uintptr_t> where{"where"};
  auto service = co_await rpc::listen("127.0.0.1:0", {.threads = 2});
  service.handle(where, [] { return reinterpret_cast<std::uintptr_t>(loop::current()); });
  auto const ask = [&]() -> task<void> {
    std::set<std::uintptr_t> loops{reinterpret_cast<std::uintptr_t>(loop::current())};
    loop_thread other;
    for (int count = 0; count < 4; ++count) {
      auto client = co_await rpc::connect(service.address());
      auto const here = co_await client.call(where);
      EXPECT_EQ(co_await run_on(other.loop(), client.call(where)), here);
      loops.insert(here);
    }
    EXPECT_EQ(loops.size(), 3U);
    service.stop(deadline);
  };
  co_await when_all(service.serve(), ask());
  EXPECT_EQ(service.stats().at(0).calls, 8U);
}

TEST(Threads, ThatRunNoLoopCallBySyncWait) {
  loop_thread worker;
  auto service = std::optional(sync_wait(worker.loop(), rpc::listen("127.0.0.1:0")));
  service->handle(twice, [](std::uint64_t number) { return 2 * number; });
  std::jthread serving([&] { sync_wait(worker.loop(), service->serve()); });
  auto client = sync_wait(worker.loop(), rpc::connect(service->address()));
  EXPECT_EQ(sync_wait(worker.loop(), with_timeout(deadline, client.call(twice, 4))), 8U);
  service->stop(deadline);
  serving.join();
}

TASK_TEST(Stats, CountEachMethodAtBothEnds) {
  server far(co_await rpc::listen("127.0.0.1:0"));
  constexpr rpc::method<std::string, void> slow{"slow"};
  far.service.handle(slow, [](std::string const &text) -> task<void> {
    co_await sleep_for(a_moment);
    if (text.empty()) throw std::runtime_error("empty");
  });
  auto client = co_await far.connect();
  co_await client.call(echo, "hello");
  co_await client.call(slow, "abc");
  co_await failure_of(client.call(slow, ""));
  for (auto const &all : {client.stats(), far.service.stats()}) {
    auto const of = [&](std::string const &name) {
      return *std::ranges::find(all, name, &rpc::method_stats::name);
    };
    EXPECT_THAT(of("echo"), testing::FieldsAre("echo", 1, 0, 5, 5, 0, testing::Gt(0ns)));
    EXPECT_THAT(of("slow"), testing::FieldsAre("slow", 2, 1, 3, 0, 0, testing::Ge(2 * a_moment)));
  }
}

TASK_TEST(Service, RefusesMistakesInSettingItUp) {
  EXPECT_THAT(co_await failure_of(rpc::listen("127.0.0.1:0", {.limits = {.calls = 0}})),
              fails_with(std::errc::invalid_argument, "calls are 1 to 65536"));
  server far(co_await rpc::listen("127.0.0.1:0"));
  EXPECT_THAT([&] { far.service.handle(hang, [] {}); }, refuses_with(std::errc::file_exists, "\"hang\""));
  auto const client = co_await far.connect();
  EXPECT_THAT([&] { far.service.handle(rpc::method<void, void>("late"), [] {}); },
              refuses_with(std::errc::device_or_resource_busy, "before serve"));
  EXPECT_THAT(co_await failure_of(far.service.serve()),
              fails_with(std::errc::device_or_resource_busy, "once"));
}

TASK_TEST(SoftCost, AFixedSizeCallAllocatesNothingAtEitherEnd) {
  server far(co_await rpc::listen("127.0.0.1:0", {.qp = {.keep_alive = 0ms}}));
  auto client = co_await far.connect({.qp = {.keep_alive = 0ms}});
  std::size_t before = 0;
  std::uint64_t sum = 0;
  for (int round = 0; round < 10'000; ++round) {
    if (round == 5000) before = hostile::allocations();
    sum += co_await client.call(twice, 1);
  }
  EXPECT_EQ(hostile::allocations(), before);
  EXPECT_EQ(sum, 20'000U);
}

}  // namespace
}  // namespace calls
