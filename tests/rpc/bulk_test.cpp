#include "fixture.h"
#include "support/process.h"
#include "support/soft_device.h"
#include "support/stuck_writer.h"

namespace calls {
namespace {

constexpr rpc::method<void, std::size_t> mirror{"mirror"};
constexpr rpc::method<void, void> push_late{"push_late"};
constexpr std::size_t large = 200 * kib;

// Moves the caller's `from` into its `into`, in two pieces.
void serve_mirror(rpc::service &service) {
  service.handle(mirror, [](rpc::call &call) -> task<std::size_t> {
    bytes copy(call.from_length());
    auto const half = copy.size() / 2;
    co_await call.pull(copy);
    co_await when_all(call.push(std::span(copy).subspan(half), half), call.push(std::span(copy).first(half)));
    co_return copy.size();
  });
}

TASK_TEST(Bulk, OfAnySizeMovesBothWaysAndTouchesNothingBeyond) {
  server far(co_await rpc::listen("127.0.0.1:0"));
  serve_mirror(far.service);
  auto client = co_await far.connect();
  std::uint64_t moved = 0;
  for (std::size_t const size : {std::size_t{0}, std::size_t{1}, 32 * kib, 32 * kib + 1, 9 * mib / 8}) {
    auto const from = client.pd_ptr()->allocate(size);
    auto const into = client.pd_ptr()->allocate(size + 8);
    fill(from->bytes(), 1);
    EXPECT_EQ(co_await client.call(mirror, {.into = into->slice(0, size), .from = from->slice()}), size);
    EXPECT_TRUE(holds(into->bytes().first(size), 1) && is_zero(into->bytes().last(8))) << size;
    bytes heap(size);
    co_await client.call(mirror, {.into = {heap.data(), size, 0}, .from = from->slice()});
    EXPECT_TRUE(holds(heap, 1)) << size;
    moved += 4 * size;
  }
  EXPECT_EQ(client.stats().at(0).bulk_bytes, moved);
  EXPECT_EQ(far.service.stats().at(2).bulk_bytes, moved);
}

TASK_TEST(Bulk, OfSeveralCallsMayFillPartsOfOneBuffer) {
  constexpr rpc::method<unsigned, void> part{"part"};
  server far(co_await rpc::listen("127.0.0.1:0"));
  auto const whole = noise(400, 1);
  far.service.handle(
      part, [&](unsigned at, rpc::call &call) { return call.push(std::span(whole).subspan(at, 100), at); });
  auto client = co_await far.connect();
  for (std::size_t const size : {4 * kib, large}) {
    bytes into(size);
    rpc::bulk const lent{.into = {into.data(), size, 0}};
    scope all;
    for (unsigned const at : {0U, 100U, 200U, 300U}) all.spawn(client.call(part, at, lent));
    co_await all.join();
    EXPECT_TRUE(holds(std::span(into).first(400), 1) && is_zero(std::span(into).subspan(400))) << size;
  }
}

TASK_TEST(Bulk, WhoseCancellationIsQueuedBehindSlowCallsCostsThoseNothing) {
  constexpr rpc::method<void, void> dawdle{"dawdle"};
  auto service = co_await rpc::listen("127.0.0.1:0", {.threads = 1});
  auto const source = service.pd_ptr()->allocate(large);
  service.handle(dawdle, [] { std::this_thread::sleep_for(5ms); });
  service.handle(push_late, [&](rpc::call &call) -> task<void> {
    co_await sleep_for(10ms);
    co_await call.push(source->slice());
  });
  auto const ask = [&]() -> task<void> {
    auto client = co_await rpc::connect(service.address(), {.qp = {.grace = 30ms}});
    auto const into = client.pd_ptr()->allocate(large);
    auto const twice_over = [&]() -> task<void> {
      co_await sleep_for(5ms);
      for (int count = 0; count < 2; ++count) co_await client.call(dawdle);
    };
    scope all;
    all.spawn(as_result(with_timeout(60ms, client.call(push_late, {.into = into->slice()}))));
    for (int count = 0; count < 40; ++count) all.spawn(twice_over());
    co_await all.join();
    service.stop(deadline);
  };
  co_await when_all(service.serve(), ask());
}

TASK_TEST(Bulk, BeyondWhatWasLentFailsThatCallAlone) {
  server far(co_await rpc::listen("127.0.0.1:0"));
  serve_mirror(far.service);
  auto client = co_await far.connect();
  auto const memory = client.pd_ptr()->allocate(large);
  EXPECT_THAT(co_await failure_of(client.call(mirror, {.from = memory->slice()})),
              fails_with(errc::handler_failed, "`into` has 0"));
  auto const foreign = new_domain()->allocate(large);
  auto const why = co_await failure_of(client.call(mirror, {.into = foreign->slice()}));
  EXPECT_THAT(why, fails_with(std::errc::invalid_argument, "another protection domain"));
  EXPECT_FALSE(why.may_have_taken_effect());
  co_await expect_working(client);
}

TASK_TEST(Bulk, IsOutOfReachOfAHandlerThatIgnoresItsDeadline) {
  server far(co_await rpc::listen("127.0.0.1:0"));
  event began;
  event has_ended;
  std::optional<error> refusal;
  far.service.handle(push_late, [&](rpc::call &call) -> task<void> {
    began.set();
    co_await uncancellable(has_ended.wait());
    auto const source = noise(call.into_length(), 1);
    refusal = co_await uncancellable(failure_of(call.push(source)));
  });
  // It would take that long if the client had to wait for the handler.
  auto client = co_await far.connect({.qp = {.grace = 1h}});
  scope bystander;
  bystander.spawn(client.call(hang));
  auto const into = client.pd_ptr()->allocate(large);
  co_await when_any(client.call(push_late, {.into = into->slice()}), began.wait());
  has_ended.set();
  co_await until([&] { return refusal.has_value(); });
  EXPECT_EQ(refusal->code(), std::errc::operation_canceled);
  EXPECT_TRUE(is_zero(into->bytes()));
  far.let_go.set();
  co_await bystander.join();
}

TASK_TEST(Bulk, FailsAHandlerThatOutlastsItsConnection) {
  server far(co_await rpc::listen("127.0.0.1:0"));
  event began;
  far.service.handle(push_late, [&](rpc::call &call) -> task<void> {
    began.set();
    co_await failure_of(sleep_for(1h));
    auto const source = noise(call.into_length(), 1);
    EXPECT_THAT(co_await uncancellable(failure_of(call.push(source))), fails_with(errc::closed, "has ended"));
  });
  std::optional client(co_await far.connect());
  auto const into = client->pd_ptr()->allocate(large);
  scope caller;
  caller.spawn(as_result(client->call(push_late, {.into = into->slice()})));
  co_await began.wait();
  client.reset();
  far.service.stop(deadline);
  co_await when_all(far.serving.join(), caller.join());
}

TEST(Bulk, IsOutOfReachOfAServerThatWasStoppedAndItsOtherCallsLive) {
  child process([](line &parent) {
    auto const serve = [&]() -> task<void> {
      server far(co_await rpc::listen("127.0.0.1:0"));
      far.service.handle(push_late, [&](rpc::call &call) -> task<void> {
        auto const source = noise(call.into_length(), 1);
        parent.signal();
        parent.wait();
        far.let_go.set();
        co_await call.push(source);
      });
      parent.put(std::stoi(far.service.address().substr(far.service.address().rfind(':') + 1)));
      co_await far.service.serve();
    };
    run(serve());
  });
  auto const ask = [&]() -> task<void> {
    auto client = co_await rpc::connect(fmt::format("127.0.0.1:{}", process.get<int>()));
    scope bystander;
    bystander.spawn(client.call(hang));
    auto const into = client.pd_ptr()->allocate(large);
    auto const stop_it = [&]() -> task<void> {
      co_await readable(process.fd());
      process.stop();
      // These fill the window, so the cancellation has to wait at this end.
      for (int count = 0; count < 40; ++count) {
        bystander.spawn(expect_working(client));
        co_await sleep_for(100us);
      }
    };
    auto const raced = co_await when_any(client.call(push_late, {.into = into->slice()}), stop_it());
    EXPECT_TRUE(raced.interrupted.has_value());
    process.signal();
    process.resume();
    co_await bystander.join();
    co_await expect_working(client);
    EXPECT_TRUE(is_zero(into->bytes()));
  };
  run(with_timeout(deadline, ask()));
}

TEST(SoftBulk, ThatAServerIsStoppedInTheMiddleOfDelaysItsCallAndNotTheLoop) {
  child process([](line &parent) {
    auto const serve = [&]() -> task<void> {
      server far(co_await rpc::listen("127.0.0.1:0"));
      far.service.handle(push_late, [&](rpc::call &call) -> task<void> {
        auto const source = far.service.pd_ptr()->allocate(call.into_length());
        fill(source->bytes(), 1);
        stick_half_way(source->bytes(), parent);
        co_await call.push(source->slice());
      });
      parent.put(std::stoi(far.service.address().substr(far.service.address().rfind(':') + 1)));
      co_await far.service.serve();
    };
    run(serve());
  });
  auto const ask = [&]() -> task<void> {
    auto client = co_await rpc::connect(fmt::format("127.0.0.1:{}", process.get<int>()));
    auto const into = client.pd_ptr()->allocate(mib);
    auto const give_up = [&]() -> task<void> {
      static_cast<void>(
          co_await when_any(client.call(push_late, {.into = into->slice()}), readable(process.fd())));
      EXPECT_TRUE(holds(into->bytes(), 1));
    };
    auto const let_go = [&]() -> task<void> {
      co_await readable(process.fd());
      co_await sleep_for(verbena::qp_options().grace + 300ms);
      process.signal();
    };
    co_await when_all(give_up(), let_go());
  };
  run(with_timeout(deadline, ask()));
}

TASK_TEST(Bulk, KeyIsDeadOnceItsCallHasEnded) {
  expected_mistake const wrong_key("wrong-key");
  for (bool const is_answered : {true, false}) {
    auto door = co_await bare_listener();
    auto [client, liar] = co_await when_all(rpc::connect(door.address()), bare_server(door));
    auto const into = client.pd_ptr()->allocate(large);
    remote_mr stolen;
    auto const steal = [&](bare_peer &thief) -> task<void> {
      auto const request = co_await thief.messages.recv();
      stolen = remote_mr::deserialize(request->bytes().subspan(16));
      if (!is_answered) co_return;
      co_await thief.put("0300 000000000000 00000000 00000000");
      co_await sleep_for(1h);
    };
    co_await when_any(client.call(push_late, {.into = into->slice()}), steal(liar));
    auto const source = noise(8, 1);
    EXPECT_EQ((co_await failure_of(liar.messages.qp_ptr()->write(stolen, source))).code(),
              completion_code(IBV_WC_REM_ACCESS_ERR));
    EXPECT_TRUE(is_zero(into->bytes()));
  }
}

TASK_TEST(Bulk, ThatIsCopiedIsOutOfReachOfALateServerAndOfTheNextCall) {
  expected_mistake const wrong_access("wrong-access");
  auto door = co_await bare_listener();
  auto [client, slow] = co_await when_all(rpc::connect(door.address()), bare_server(door));
  auto &through = *slow.messages.qp_ptr();
  std::array<bytes, 2> into{bytes(8), bytes(8)};
  std::array<rpc::bulk, 2> const lent{{{.into = {into[0].data(), 8, 0}}, {.into = {into[1].data(), 8, 0}}}};
  auto const first = co_await when_any(client.call(push_late, lent[0]), slow.messages.recv());
  auto const late = remote_mr::deserialize(std::get<1>(first.values).value()->bytes().subspan(16));
  auto const write_late = [&](bare_peer &peer) -> task<void> {
    EXPECT_THAT(co_await peer.get(), testing::StartsWith("02"));
    co_await peer.get();
    co_await through.write(late, noise(8, 1));
    co_await peer.put("0300 000000000000 00000001 00000000");
  };
  co_await when_all(client.call(push_late, lent[1]), write_late(slow));
  EXPECT_TRUE(is_zero(into[0]) && is_zero(into[1]));
  // What the caller had there is none of the server's business.
  EXPECT_EQ((co_await failure_of(through.read(late, into[0]))).code(),
            completion_code(IBV_WC_REM_ACCESS_ERR));
}

TASK_TEST(SoftCost, BulkCallsMakeAndDestroyNoVerbsObjectOnceKeysHaveRested) {
  constexpr rpc::method<void, void> get{"get"};
  server far(co_await rpc::listen("127.0.0.1:0"));
  auto const source = far.service.pd_ptr()->allocate(64);
  far.service.handle(get, [&](rpc::call &call) { return call.push(source->slice()); });
  auto client = co_await far.connect();
  auto const into = client.pd_ptr()->allocate(64);
  int made = 0;
  for (int round = -10'000; round < 5000; ++round) {
    if (round == 0) made = soft_control("count", "made");
    co_await client.call(get, {.into = into->slice()});
  }
  EXPECT_EQ(soft_control("count", "made"), made);
}

}  // namespace
}  // namespace calls
