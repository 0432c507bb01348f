#include <sys/wait.h>

#include "fixture.h"

namespace calls {
namespace {

constexpr rpc::method<void, void> hang_again{"hang", rpc::repeat::idempotent};
constexpr rpc::client_options impatient{.reconnect_for = 50ms};

// Drops its clients as a killed one would.
task<void> crash(server &far) {
  far.serving.cancel();
  co_await far.serving.join();
}

task<void> restart(std::optional<server> &far, std::string address) {
  far.reset();
  far.emplace(co_await rpc::listen(address));
  far->let_go.set();
  co_await far->connect();
}

TASK_TEST(Stopping, AnswersTheCallsInFlightAndRunsNoNewOne) {
  server far(co_await rpc::listen("127.0.0.1:0"));
  auto client = co_await far.connect(impatient);
  auto const idle = co_await far.connect();
  scope in_flight;
  in_flight.spawn(client.call(hang));
  co_await until([&] { return far.hanging == 1; });
  far.service.stop(1h);
  co_await sleep_for(1ms);
  auto const why = co_await failure_of(client.call(twice, 1));
  EXPECT_EQ(why.code(), errc::unavailable) << why.what();
  EXPECT_FALSE(why.may_have_taken_effect());
  EXPECT_FALSE(far.serving.empty());
  far.let_go.set();
  co_await when_all(in_flight.join(), far.serving.join());
  EXPECT_EQ(far.service.stats().at(2).calls, 0U);
}

TASK_TEST(Stopping, CancelsWhatOutlastsTheDrain) {
  server far(co_await rpc::listen("127.0.0.1:0"));
  constexpr rpc::method<void, void> for_ever{"for_ever"};
  far.service.handle(for_ever, [&] { return far.service.stop(a_moment), sleep_for(1h); });
  auto client = co_await far.connect(impatient);
  auto const cut_off = co_await failure_of(client.call(for_ever));
  EXPECT_TRUE(cut_off.may_have_taken_effect());
  EXPECT_THAT(cut_off.what(), testing::ContainsRegex("stopped before the handler ended|was lost"));
  auto const next = co_await failure_of(client.call(for_ever));
  EXPECT_EQ(next.code(), errc::unavailable);
  EXPECT_FALSE(next.may_have_taken_effect());
  co_await far.serving.join();
}

TASK_TEST(Stopping, GoesOnRefusingCallsWhileAHandlerOutlastsTheDrain) {
  server far(co_await rpc::listen("127.0.0.1:0"));
  constexpr rpc::method<void, void> linger{"linger"};
  event is_cut_off;
  far.service.handle(linger, [&]() -> task<void> {
    far.service.stop(0s);
    co_await failure_of(sleep_for(1h));
    is_cut_off.set();
    co_await uncancellable(far.let_go.wait());
  });
  auto client = co_await far.connect(impatient);
  scope lingering;
  lingering.spawn(as_result(client.call(linger)));
  co_await is_cut_off.wait();
  auto const why = co_await failure_of(client.call(twice, 1));
  EXPECT_EQ(why.code(), errc::unavailable) << why.what();
  EXPECT_FALSE(why.may_have_taken_effect());
  far.let_go.set();
  co_await when_all(lingering.join(), far.serving.join());
}

TASK_TEST(Stopping, ComesWithSigterm) {
  auto service = co_await rpc::listen("127.0.0.1:0");
  service.handle(hang, []() -> task<void> {
    raise(SIGTERM);
    co_await sleep_for(a_moment);
  });
  auto const ask = [&]() -> task<void> {
    auto client = co_await rpc::connect(service.address());
    co_await client.call(hang);
  };
  co_await when_all(service.serve_until(signalled(SIGTERM), 1h), ask());
}

TASK_TEST(Reconnecting, TakesACallThatAStoppingServerRefusedToItsSuccessor) {
  server old(co_await rpc::listen("127.0.0.1:0"));
  auto client = co_await old.connect();
  scope in_flight;
  in_flight.spawn(client.call(hang));
  co_await until([&] { return old.hanging == 1; });
  old.service.stop(1h);
  co_await sleep_for(a_moment);
  std::optional<server> successor;
  auto const come_late = [&]() -> task<void> {
    co_await sleep_for(a_moment);
    co_await restart(successor, old.service.address());
  };
  co_await when_all(expect_working(client), come_late());
  old.let_go.set();
  co_await in_flight.join();
}

TASK_TEST(Reconnecting, RepeatsALostCallOnlyIfItIsIdempotentAndKeepsTheDomain) {
  constexpr rpc::method<void, void> stall{"stall"};
  constexpr rpc::method<void, void> stall_again{"stall", rpc::repeat::idempotent};
  // A bare server takes both calls, and leaves without a word.
  std::optional door(co_await bare_listener());
  auto const address = door->address();
  auto const take_two_and_die = [&]() -> task<void> {
    auto dying = co_await bare_server(*door);
    for (int count = 0; count < 2; ++count) co_await dying.get();
    door.reset();
  };
  scope first;
  first.spawn(take_two_and_die());
  auto client = co_await rpc::connect(address);
  auto const into = client.pd_ptr()->allocate(100 * kib);
  std::optional<server> second;
  int runs = 0;
  auto const come_back = [&]() -> task<void> {
    co_await first.join();
    co_await sleep_for(2 * a_moment);
    second.emplace(co_await rpc::listen(address));
    second->service.handle(stall, [&](rpc::call &call) -> task<void> {
      ++runs;
      auto const source = noise(call.into_length(), 1);
      co_await call.push(source);
    });
    co_await second->connect();
  };
  auto const [why, repeated, back] = co_await when_all(
      failure_of(client.call(stall)), client.call(stall_again, {.into = into->slice()}), come_back());
  EXPECT_THAT(why, fails_with(errc::peer_lost, "may have run"));
  EXPECT_TRUE(why.may_have_taken_effect());
  EXPECT_EQ(runs, 1);
  EXPECT_TRUE(holds(into->bytes(), 1));
}

TASK_TEST(Reconnecting, GivesUpWithTheCauseAndTriesAgainForTheNextCall) {
  std::optional<server> far(std::in_place, co_await rpc::listen("127.0.0.1:0"));
  auto const address = far->service.address();
  auto client = co_await far->connect(impatient);
  co_await crash(*far);
  co_await sleep_for(a_moment);
  static_cast<void>(co_await as_result(client.call(twice, 1)));  // It may be the first to hear.
  auto const why = co_await failure_of(client.call(hang_again));
  EXPECT_THAT(why, fails_with(errc::unavailable, "nobody listens"));
  EXPECT_EQ(why.cause(), std::errc::connection_refused);
  co_await restart(far, address);
  co_await expect_working(client);
}

TASK_TEST(AClient, ThatIsDestroyedEndsItsCallsAtBothEnds) {
  server far(co_await rpc::listen("127.0.0.1:0"));
  std::optional client(co_await far.connect());
  auto const drop = [&]() -> task<void> {
    co_await until([&] { return far.hanging == 1; });
    co_await expect_working(*client);
    client.reset();
  };
  auto const [why, dropped] = co_await when_all(failure_of(client->call(hang)), drop());
  EXPECT_EQ(why.code(), errc::closed);
  co_await until([&] { return far.hanging == 0; });
}

TASK_TEST(AClient, ThatACallerDestroysGivesTheOthersInThatFrameNoReply) {
  server far(co_await rpc::listen("127.0.0.1:0"));
  std::optional client(co_await far.connect());
  int successes = 0;
  auto const ask = [&]() -> task<void> {
    auto const reply = co_await as_result(client->call(twice, 1));
    EXPECT_TRUE(reply || reply.error().code() == errc::closed);
    successes += reply ? 1 : 0;
    client.reset();
  };
  co_await when_all(ask(), ask(), ask(), ask());
  EXPECT_EQ(successes, 1);
}

TASK_TEST(AClient, ThatLosesItsConnectionLetsAForeignCallerDestroyTheOthers) {
  server far(co_await rpc::listen("127.0.0.1:0"));
  auto client = co_await far.connect();
  std::optional<scope> others(std::in_place);
  auto const foreign = [&]() -> detail::detached {
    auto const lost = co_await as_result(client.call(hang));
    EXPECT_FALSE(lost.has_value());
    others.reset();
  };
  foreign();
  others->spawn(as_result(client.call(hang)));
  co_await until([&] { return far.hanging == 2; });
  co_await crash(far);
  co_await until([&] { return !others; });
}

TEST(AClient, ResumesNoOtherCallerInTheChildOfOneThatForks) {
  pid_t forked = -1;
  auto const ask = [&](rpc::client &client) -> task<void> {
    auto const reply = co_await as_result(client.call(twice, 1));
    if (forked == 0) _exit(reply ? 1 : 0);
    if (forked == -1) forked = fork();
    if (forked == 0) static_cast<void>(co_await as_result(sleep_for(1ms)));
    if (forked == 0) _exit(0);
  };
  auto const ask_twice = [&]() -> task<void> {
    server far(co_await rpc::listen("127.0.0.1:0"));
    auto client = co_await far.connect();
    co_await when_all(ask(client), ask(client));
  };
  try {
    run(with_timeout(deadline, ask_twice()));
  } catch (error const &) {
    if (forked == 0) _exit(0);
    throw;
  }
  int status = -1;
  EXPECT_EQ(waitpid(forked, &status, 0), forked);
  EXPECT_EQ(status, 0);
}

TEST(AClient, ThatOutlivesItsLoopSaysSo) {
  std::optional<rpc::client> client;
  auto const connect_it = [&]() -> task<void> {
    server far(co_await rpc::listen("127.0.0.1:0"));
    client = co_await far.connect();
  };
  run(with_timeout(deadline, connect_it()));
  EXPECT_THAT(run(failure_of(client->call(twice, 1))), fails_with(errc::closed, "its loop has ended"));
}

TASK_TEST_NEEDING(srqs, AService, RunsOnAnSrq) {
  auto const shared = std::make_shared<srq>(new_domain(), 4);
  server far(co_await rpc::listen("127.0.0.1:0", {.srq = shared}));
  auto one = co_await far.connect();
  auto two = co_await far.connect();
  std::string const text(100'000, 'x');
  auto const [long_reply, short_reply] = co_await when_all(one.call(echo, text), two.call(echo, "y"));
  EXPECT_TRUE(long_reply == text && short_reply == "y");
}

}  // namespace
}  // namespace calls
