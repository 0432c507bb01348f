#include "fixture.h"

namespace calls {
namespace {

constexpr rpc::client_limits as_in_that_greeting{.calls = 4, .bytes = 4096, .longest = 256};

template <class Request, class Reply>
std::string request_for(rpc::method<Request, Reply> const &called, std::uint32_t id,
                        std::string const &rest = "") {
  return fmt::format("0100{:012x}{:08x}{:08x}{}", called.id, id, detail::signature_of<Request, Reply>().hash,
                     rest);
}

std::string head(char const *kind_and_detail, std::uint32_t id = 0) {
  return fmt::format("{}000000000000{:08x}00000000", kind_and_detail, id);
}

task<std::shared_ptr<qp>> greet(server &far, std::string greeting) {
  co_await far.connect();
  auto const user_data = from_hex(greeting);
  connection_options const options{.user_data = user_data};
  co_return co_await verbena::connect(far.service.address(), options);
}

task<bare_peer> bare_client(server &far) {
  co_return bare_peer(co_await channel::open(co_await greet(far, honest_greeting)));
}

TASK_TEST(Wire, HoldsTheDocumentedBytes) {
  server far(co_await rpc::listen("127.0.0.1:0", {.limits = as_in_that_greeting}));
  auto bare = co_await bare_client(far);
  EXPECT_THAT(std::span(bare.messages.qp_ptr()->user_data()).first(26),
              testing::ElementsAreArray(from_hex(honest_greeting)));
  // The high 48 bits of FNV-1a of "echo", an id, and the low half of FNV-1a of "string -> string".
  co_await bare.put(head("0700") + "68");
  co_await bare.put("0100 3000e5602604 00070003 28fa09a4 69");
  EXPECT_EQ(co_await bare.get(), "030000000000000000070003000000006869");
  co_await bare.put(request_for(twice, 1, "00"));
  EXPECT_THAT(co_await bare.get(), testing::StartsWith(head("0402", 1)));
  co_await bare.put(request_for(echo, 2, std::string(2 * 257, '0')));
  EXPECT_THAT(co_await bare.get(), testing::StartsWith(head("0403", 2)));
  co_await bare.put(head("0200", 2));
  co_await bare.put(request_for(hang, 3));
  co_await bare.put(head("0201", 3));
  EXPECT_EQ(co_await bare.get(), head("0500", 3));
}

TASK_TEST(Limits, KeepAGreedyClientWaitingAndNoOther) {
  server far(co_await rpc::listen("127.0.0.1:0", {.limits = as_in_that_greeting}));
  auto greedy = co_await far.connect();
  auto other = co_await far.connect();
  scope many;
  for (int count = 0; count < 100; ++count) many.spawn(greedy.call(hang));
  co_await until([&] { return far.hanging == 4; });
  auto const why = co_await failure_of(with_timeout(a_moment, greedy.call(twice, 1)));
  EXPECT_THAT(why, fails_with(std::errc::timed_out, "before the server had room"));
  EXPECT_FALSE(why.may_have_taken_effect());
  co_await expect_working(other);
  EXPECT_EQ(far.hanging, 4);
  far.let_go.set();
  co_await many.join();
}

TASK_TEST(Limits, BoundTheBytesInFlight) {
  constexpr rpc::method<bytes, void> hold{"hold"};
  server far(co_await rpc::listen("127.0.0.1:0", {.limits = {.bytes = 3000, .longest = 1000}}));
  int holding = 0;
  far.service.handle(hold, [&](bytes const & /*held*/) -> task<void> {
    ++holding;
    co_await far.let_go.wait();
  });
  auto client = co_await far.connect();
  scope many;
  for (int count = 0; count < 10; ++count) many.spawn(client.call(hold, bytes(1000)));
  co_await until([&] { return holding == 3; });
  co_await sleep_for(a_moment);
  EXPECT_EQ(holding, 3);
  far.let_go.set();
  co_await many.join();
}

TASK_TEST(Limits, StartNoMoreCallsOfAClientThatTakesNoReplies) {
  constexpr rpc::method<void, bytes> vast{"vast"};
  server far(co_await rpc::listen("127.0.0.1:0", {.limits = {.calls = 64, .bytes = mib, .longest = mib}}));
  int started = 0;
  far.service.handle(vast, [&] { return ++started, bytes(mib); });
  auto other = co_await far.connect();
  auto slow = co_await bare_client(far);
  for (std::uint32_t id = 0; id < 64; ++id) co_await slow.put(request_for(vast, id));
  co_await sleep_for(a_moment);
  co_await expect_working(other);
  EXPECT_EQ(started, 1);
  while (started != 64) co_await slow.messages.recv();
}

TASK_TEST(Limits, DropAClientThatSitsOnMoreRepliesThanItsBytes) {
  constexpr rpc::method<void, bytes> vast{"vast"};
  server far(co_await rpc::listen("127.0.0.1:0", {.limits = {.bytes = mib, .longest = mib}, .timeout = 1s}));
  std::optional<error> told;
  far.service.on_refusal([&](error const &why) { told = why; });
  int started = 0;
  far.service.handle(vast, [&]() -> task<bytes> {
    ++started;
    co_await far.let_go.wait();
    co_return bytes(mib);
  });
  auto slow = co_await bare_client(far);
  for (std::uint32_t id = 0; id < 4; ++id) co_await slow.put(request_for(vast, id));
  co_await until([&] { return started == 4; });
  far.let_go.set();
  co_await until([&] { return told.has_value(); });
  EXPECT_THAT(*told, fails_with(errc::peer_violation, "untaken"));
}

TASK_TEST(Limits, SpareAClientThatTakesItsRepliesSlowly) {
  constexpr rpc::method<void, bytes> fetch{"fetch"};
  constexpr std::uint32_t count = 200;
  server far(co_await rpc::listen("127.0.0.1:0",
                                  {.limits = {.bytes = 64 * kib, .longest = 64 * kib}, .timeout = 1s}));
  far.service.on_refusal([](error const &why) { ADD_FAILURE() << why.what(); });
  std::uint32_t started = 0;
  far.service.handle(fetch, [&]() -> task<bytes> {
    ++started;
    co_await far.let_go.wait();
    co_return bytes(6000);
  });
  auto slow = co_await bare_client(far);
  for (std::uint32_t id = 0; id < count; ++id) co_await slow.put(request_for(fetch, id));
  co_await until([&] { return started == count; });
  far.let_go.set();
  for (std::uint32_t taken = 0; taken < count; ++taken) {
    co_await slow.messages.recv();
    co_await sleep_for(7ms);
  }
}

TASK_TEST(Stopping, IsNotHeldUpByAPushToAClientThatTakesNothing) {
  constexpr rpc::method<void, void> flood{"flood"};
  server far(co_await rpc::listen("127.0.0.1:0"));
  far.service.handle(flood, [&](rpc::call &call) -> task<void> {
    far.service.stop(a_moment);
    bytes const source(call.into_length());
    while (true) co_await uncancellable(call.push(source));
  });
  auto slow = co_await bare_client(far);
  auto const into = slow.messages.qp_ptr()->pd_ptr()->allocate(8, access::remote_write);
  co_await slow.put(fmt::format("0101{}{:02x}{:040}", request_for(flood, 0).substr(4),
                                fmt::join(into->serialize(), ""), 0));
  // So many at once make the server probe before it pushes again.
  auto const piece = from_hex(head("0200", 1));
  for (int count = 0; count < 16 && slow.messages.try_enqueue(piece); ++count) slow.messages.flush();
  co_await far.serving.join();
  EXPECT_EQ(far.service.stats().at(1).failures, 1U);
}

TASK_TEST(Limits, SpareAClientThatKeepsCancellingLongReplies) {
  constexpr rpc::method<void, bytes> vast{"vast"};
  server far(co_await rpc::listen("127.0.0.1:0", {.limits = {.calls = 1}}));
  event answered;
  far.service.handle(vast, [&] { return answered.set(), bytes(3 * mib); });
  far.service.on_refusal([](error const &why) { ADD_FAILURE() << why.what(); });
  auto client = co_await far.connect();
  for (int count = 0; count < 12; ++count, answered.reset())
    co_await when_any(client.call(vast), answered.wait());
  co_await expect_working(client);
}

TASK_TEST(Cancellations, AreNotStarvedByRequestsThatWaitForTheWindow) {
  constexpr rpc::method<bytes, void> keep{"keep"};
  constexpr int lanes = 16;
  server far(co_await rpc::listen("127.0.0.1:0"));
  int kept = 0;
  far.service.handle(keep, [&](bytes const & /*given*/) { ++kept; });
  auto client = co_await far.connect();
  auto const stream = [&]() -> task<void> {
    while (true) co_await client.call(keep, bytes(60'000));
  };
  scope doomed;
  scope streams;
  for (int count = 0; count < 50; ++count) doomed.spawn(client.call(hang));
  co_await until([&] { return far.hanging == 50; });
  for (int count = 0; count < lanes; ++count) streams.spawn(stream());
  co_await until([&] { return kept > lanes; });
  auto const before = kept;
  doomed.cancel();
  while (far.hanging != 0) co_await yield();
  EXPECT_LE(kept - before, 3 * lanes);
}

TASK_TEST(ALyingClient, IsDroppedAndNoOther) {
  std::vector<std::pair<std::vector<std::string>, char const *>> const lies{
      {{"0100"}, "cut short"},
      {{head("0900")}, "no call"},
      {{head("0300")}, "no call"},
      {{head("0600")}, "no call"},
      {{request_for(hang, 0), request_for(hang, 0)}, "in flight"},
      {{request_for(hang, 0), request_for(hang, 1), request_for(hang, 2), request_for(hang, 3),
        request_for(hang, 4)},
       "in flight"},
      {{"0101" + request_for(twice, 0).substr(4) + std::string(78, '0')}, "no range"},
      {{"0101" + request_for(twice, 0).substr(4) + std::string(80, 'f')}, "no range"},
      {std::vector(2, head("0700") + std::string(2 * 600, '0')), "longer than"},
      {std::vector<std::string>(20'000, request_for(twice, 0)), "takes no replies"}};
  server far(co_await rpc::listen("127.0.0.1:0", {.limits = as_in_that_greeting}));
  std::optional<error> told;
  far.service.on_refusal([&](error const &why) { told = why; });
  auto other = co_await far.connect();
  for (auto const &[frames, complaint] : lies) {
    told.reset();
    auto liar = co_await bare_client(far);
    for (auto next = frames.begin(); next != frames.end() && !told; ++next)
      static_cast<void>(co_await as_result(liar.put(*next)));
    co_await until([&] { return told.has_value(); });
    EXPECT_THAT(*told, fails_with(errc::peer_violation, complaint));
    co_await liar.messages.qp_ptr()->closed();
  }
  co_await expect_working(other);
}

TASK_TEST(AGreeting, ThatIsWrongIsRefusedByNameAtEitherEnd) {
  std::vector<std::pair<char const *, char const *>> const lies{
      {"56524252 0002 00000004 0000000000001000 0000000000000100", "version 2, and these 3"},
      {"56524252 0003 00000000 0000000000001000 0000000000000100", "out of range"},
      {"68656c6c6f", "not for calls"},
      {"", "not for calls"}};
  server far(co_await rpc::listen("127.0.0.1:0"));
  std::optional<error> told;
  far.service.on_refusal([&](error const &why) { told = why; });
  for (auto const &[greeting, complaint] : lies) {
    auto const door = co_await bare_listener(greeting);
    EXPECT_THAT(co_await failure_of(rpc::connect(door.address())),
                fails_with(errc::bad_handshake, complaint));
    told.reset();
    auto const liar = co_await as_result(greet(far, greeting));
    co_await until([&] { return told.has_value(); });
    EXPECT_THAT(*told, fails_with(errc::bad_handshake, complaint));
  }
}

TASK_TEST(AChannel, ThatIsTooNarrowForCallsIsRefused) {
  auto door = co_await bare_listener();
  auto const open_narrow = [&]() -> task<channel> {
    channel_options const narrow{.longest = 16};
    co_return co_await channel::open(co_await door.accept(), narrow);
  };
  auto const [why, opened] =
      co_await when_all(failure_of(rpc::connect(door.address())), as_result(open_narrow()));
  EXPECT_THAT(why, fails_with(errc::bad_handshake, "too narrow"));
}

TASK_TEST(ALyingServer, FailsTheCallAndTouchesNothingBeyond) {
  std::vector<std::pair<std::string, char const *>> const lies{
      {head("0300", 9), "answers no call"},
      {head("0300", 0x10000), "answers no call"},
      {head("0100"), "answers no call"},
      {head("0463"), "no known failure"},
      {head("0300") + std::string(2 * 257, '0'), "longer than"},
      {head("0405") + std::string(2 * 1025, '0'), "longer than"},
      {head("0700") + std::string(2 * 1100, '0'), "longer than"}};
  auto door = co_await bare_listener();
  for (auto const &[frame, complaint] : lies) {
    auto [client, liar] = co_await when_all(rpc::connect(door.address()), bare_server(door));
    bytes into(16);
    auto const lie = [](bare_peer &through, std::string told) -> task<void> {
      co_await through.get();
      static_cast<void>(co_await as_result(through.put(told)));
    };
    rpc::bulk const lent{.into = {into.data(), 8, 0}};
    auto const [why, said] = co_await when_all(failure_of(client.call(hang, lent)), lie(liar, frame));
    EXPECT_THAT(why, fails_with(errc::peer_violation, complaint));
    EXPECT_TRUE(is_zero(into));
  }
}

}  // namespace
}  // namespace calls
