#include "connect/raw_clients.h"

namespace connecting {

EVERY_WAY_SUITE(Listener);

WAY_TEST(Listener, ServesEitherFamilyOnEveryAddress) {
  auto server = co_await verbena::listen(":0", {.via = way.via});
  EXPECT_TRUE(co_await serves(way, server));
}

WAY_TEST(Listener, IsFoundByEachFormOfItsAddress) {
  auto server = co_await way.listen();
  // The first stands for the loopback address of each family, so one of the ways has to try a second.
  for (auto const &address : {':' + std::to_string(server.port()), server.address()}) {
    support::ends ends;
    ends.near = co_await verbena::connect(address, {.via = way.via});
    ends.far = co_await server.accept();
    EXPECT_TRUE(co_await works(ends)) << address;
  }
}

WAY_TEST(Listener, IsFoundByName) {
  auto server = co_await verbena::listen("localhost:0", {.via = way.via});
  auto const address = "localhost:" + std::to_string(server.port());
  auto const near = co_await verbena::connect(address, {.via = way.via});
  auto const far = co_await server.accept();
  EXPECT_TRUE(co_await carries(near, far));
}

WAY_TEST(Listener, RefusesAMalformedAddressWithTheExpectedForm) {
  for (auto const *text :
       {"", "localhost", "::1:80", "[::1]", "localhost:65536", "localhost:-1", "tcp://localhost:1"}) {
    EXPECT_THAT(co_await failure_of(verbena::listen(text, {.via = way.via})),
                fails_with(errc::bad_address, "host:port"));
  }
  EXPECT_THAT(co_await failure_of(way.connect(0)), fails_with(errc::bad_address, "port 0"));
}

WAY_TEST(Listener, CannotTakeAPortTwice) {
  auto const server = co_await way.listen();
  for (auto const &address : {way.at(server.port()), ':' + std::to_string(server.port())}) {
    EXPECT_THAT(co_await failure_of(verbena::listen(address, {.via = way.via})),
                fails_with(std::errc::address_in_use, "cannot listen"));
  }
}

WAY_TEST(Listener, LeavesItsConnectionsAndRefusesNewOnesWhenDestroyed) {
  std::optional server = co_await way.listen();
  auto const port = server->port();
  auto const ends = co_await way.join(*server);
  server.reset();
  EXPECT_THAT(co_await failure_of(way.connect(port)),
              fails_with(std::errc::connection_refused, "connecting"));
  EXPECT_TRUE(co_await works(ends));
}

WAY_TEST(Listener, RejectsWithAReasonAndGoesOn) {
  auto server = co_await way.listen();
  refusals told(server);
  qp_ptr unwanted;
  server.on_request([&](verbena::connection_request &request) {
    if (request.qp->user_data().empty() || request.qp->user_data().front() != 'x') return;
    unwanted = request.qp;
    request.rejection = "no\nentry";
  });
  auto const data = bytes_of("x");
  EXPECT_THAT(co_await failure_of(way.connect(server.port(), {.user_data = data})),
              fails_with(errc::rejected, R"("no\nentry")"));
  EXPECT_THAT(co_await told.first(), fails_with(errc::rejected, "entry"));
  EXPECT_EQ(co_await unwanted->closed(), errc::closed);
  EXPECT_TRUE(co_await serves(way, server));
}

WAY_TEST(Listener, AnswersEachRequestWithItsOwnData) {
  auto server = co_await way.listen();
  server.on_request([](verbena::connection_request &request) { request.reply = request.qp->user_data(); });
  auto const data = bytes_of("echo");
  auto const ends = co_await way.join(server, {.user_data = data});
  EXPECT_EQ(ends.near->user_data(), bytes_of("echo", way.is_cm() ? 196 : 0));
}

WAY_TEST(Listener, FailsOneAcceptWhenItsCallbackThrows) {
  auto server = co_await way.listen();
  server.on_request([](verbena::connection_request &) { throw std::runtime_error("a bug"); });
  auto const told = co_await failure_of(way.connect(server.port()));
  EXPECT_THAT(told, fails_with(errc::rejected, "callback threw"));
  EXPECT_THAT(told.what(), testing::Not(testing::HasSubstr("a bug")));
  EXPECT_THAT(co_await failure_of(server.accept()), fails_with(errc::rejected, "a bug"));
  server.on_request(nullptr);
  EXPECT_TRUE(co_await serves(way, server));
}

WAY_TEST(Listener, KeepsItsCallbacksStateAndSurvivesAnyThrow) {
  auto server = co_await way.listen();
  server.on_request([calls = 0](verbena::connection_request &) mutable {
    if (++calls == 2) throw calls;
  });
  EXPECT_TRUE(co_await serves(way, server));
  EXPECT_THAT(co_await failure_of(way.connect(server.port())), fails_with(errc::rejected, "threw"));
  EXPECT_THAT(co_await failure_of(server.accept()), fails_with(errc::rejected, "threw"));
  EXPECT_TRUE(co_await serves(way, server));
}

WAY_TEST(Listener, IsNotHeldUpByASilentClient) {
  auto server = co_await way.listen({.timeout = 1h});
  silent_client const silent(way, server.address());
  EXPECT_TRUE(co_await serves(way, server));
}

WAY_TEST(Listener, DropsASilentClientAtTheDeadline) {
  auto server = co_await way.listen({.timeout = support::a_moment});
  refusals told(server);
  silent_client const silent(way, server.address());
  EXPECT_THAT(co_await told.first(), fails_with(std::errc::timed_out, "20 ms"));
}

// Over RDMA CM the first has had its answer, and so keeps its place. Over TCP it has yet to ask.
WAY_TEST(Listener, TurnsOneAwayWhenItHasTooManyHandshakes) {
  auto server = co_await way.listen({.timeout = 1h, .backlog = 1});
  refusals told(server);
  verbena::event asked;
  server.on_request([&](verbena::connection_request &) { asked.set(); });
  silent_client const first(way, server.address());
  if (way.is_cm()) {
    co_await asked.wait();
    // The answer follows the callback by a few turns.
    for (int turn = 0; turn < 8; ++turn) co_await verbena::yield();
    EXPECT_THAT(co_await failure_of(way.connect(server.port())),
                fails_with(errc::rejected, "handshakes are under way"));
  } else {
    EXPECT_TRUE(co_await serves(way, server));
  }
  EXPECT_THAT(co_await told.first(), fails_with(errc::rejected, "backlog is full"));
}

WAY_TEST(Listener, ServesEachClientOfACrowdOrTellsItOfTheBacklog) {
  // Long enough that writing a TCP request can meet the listener's reset.
  std::vector<std::uint8_t> const data(way.is_cm() ? 0 : connection_options::max_user_data);
  for (std::size_t const backlog : {1U, 4U}) {
    auto server = co_await way.listen({.backlog = backlog});
    std::vector<qp_ptr> admitted;
    auto const client = [&]() -> task<void> {
      auto const made = co_await verbena::as_result(way.connect(server.port(), {.user_data = data}));
      if (made) co_return admitted.push_back(*made);
      EXPECT_THAT(made.error(), fails_with(errc::rejected, "backlog is full"));
    };
    verbena::scope crowd;
    for (int count = 0; count < 32; ++count) crowd.spawn(client());
    co_await crowd.join();
    EXPECT_THAT(admitted.size(), testing::AllOf(testing::Ge(1U), testing::Le(2 * backlog)));
    // A client that was told that it is connected is.
    for (auto left = admitted.size(); left != 0; --left) {
      auto const far = co_await server.accept();
      auto const near = std::ranges::find(admitted, far->peer_path().peer_qp_num, &verbena::qp::qp_num);
      EXPECT_TRUE(near != admitted.end() && !(*near)->failure());
    }
  }
}

WAY_TEST(Listener, BoundsTheConnectionsThatAwaitAccept) {
  auto server = co_await way.listen({.backlog = 1});
  auto const waiting = co_await way.connect(server.port());
  // The first confirmation may still be on its way, and then the second client takes its place.
  auto second = co_await verbena::as_result(way.connect(server.port()));
  while (second) {
    co_await verbena::sleep_for(support::a_moment);
    second = co_await verbena::as_result(way.connect(server.port()));
  }
  EXPECT_THAT(second.error(), fails_with(errc::rejected, "yet to accept"));
}

WAY_TEST(Listener, LosesNoConnectionToACancelledAccept) {
  auto server = co_await way.listen();
  EXPECT_EQ((co_await failure_of(verbena::with_timeout(1ms, server.accept()))).code(), std::errc::timed_out);
  EXPECT_TRUE(co_await serves(way, server));
}

TEST_P(Listener, ThatIsStalledMakesItsClientTimeOutAndThenGoesOn) {
  auto const &how = GetParam();
  verbena::loop stalled;
  auto server = stalled.run(how.listen());
  EXPECT_THAT(verbena::run(failure_of(how.connect(server.port(), {.timeout = 50ms}))),
              fails_with(std::errc::timed_out, "timed out"));
  EXPECT_TRUE(stalled.run(serves(how, server)));
}

WAY_SUITE(TcpHandshake, tcp_ipv4, tcp_ipv6);

static task<verbena::error> refusal_of(way how, std::vector<std::uint8_t> bytes, bool then_hangs_up) {
  auto server = co_await how.listen();
  refusals told(server);
  auto const client = tcp_client(server.address(), bytes);
  if (then_hangs_up) shutdown(client.fd(), SHUT_WR);
  auto const why = co_await told.first();
  EXPECT_TRUE(co_await serves(how, server));
  co_return why;
}

static std::vector<std::uint8_t> request_header(std::uint8_t version, std::uint8_t high_size,
                                                std::uint8_t low_size) {
  return {'V', 'R', 'B', 'N', 0, version, 1, high_size, 0, 0, low_size};
}

WAY_TEST(TcpHandshake, ThatEndsInItsHeaderIsTruncated) {
  EXPECT_THAT(co_await refusal_of(way, bytes_of("VRB"), true), fails_with(errc::bad_handshake, "truncated"));
}

WAY_TEST(TcpHandshake, ThatEndsInItsBodyIsTruncated) {
  EXPECT_THAT(co_await refusal_of(way, request_header(2, 0, 35), true),
              fails_with(errc::bad_handshake, "0 of the 35 bytes"));
}

WAY_TEST(TcpHandshake, ThatAnnouncesTooMuchIsOversized) {
  EXPECT_THAT(co_await refusal_of(way, request_header(2, 0xff, 0), false),
              fails_with(errc::bad_handshake, "oversized"));
}

WAY_TEST(TcpHandshake, OfAnotherProtocolIsForeign) {
  EXPECT_THAT(co_await refusal_of(way, bytes_of("GET /\r\n"), false),
              fails_with(errc::bad_handshake, "foreign"));
}

WAY_TEST(TcpHandshake, OfAnotherVersionIsForeign) {
  EXPECT_THAT(co_await refusal_of(way, request_header(3, 0, 35), false),
              fails_with(errc::bad_handshake, "version is 3"));
}

WAY_TEST(Listener, SpreadsItsConnectionsOverLoops) {
  std::array<verbena::loop_thread, 2> workers;
  std::array const loops{&workers[0].loop(), &workers[1].loop()};
  auto server = co_await way.listen();
  server.spread_over(loops);
  for (std::size_t turn = 0; turn < 4; ++turn) {
    auto const ends = co_await way.join(server);
    EXPECT_EQ(ends.far->loop_ptr(), loops.at(turn % 2));
    EXPECT_EQ(ends.near->loop_ptr(), verbena::loop::current());
    EXPECT_TRUE(co_await verbena::run_on(*ends.far->loop_ptr(), works(ends)));
    co_await ends.near->close();
    EXPECT_EQ(co_await ends.far->closed(), errc::peer_closed);
  }
}

WAY_TEST(Listener, WithACqOfItsOwnCannotSpread) {
  auto const own = std::make_shared<verbena::cq>(std::make_shared<verbena::device>());
  auto server = co_await way.listen({.cq = own});
  std::array const here{verbena::loop::current()};
  EXPECT_THAT([&] { server.spread_over(here); },
              support::refuses_with(std::errc::invalid_argument, "given a cq"));
}

}  // namespace connecting
