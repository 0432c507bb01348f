#include "connect/fixture.h"
#include "support/process.h"

namespace connecting {

static_assert(std::is_trivially_copyable_v<connection_options>);

EVERY_WAY_SUITE(Connection);

WAY_TEST(Connection, CarriesMessagesBothWays) {
  auto const ends = co_await way.connected();
  EXPECT_TRUE(co_await works(ends));
}

WAY_TEST(Connection, AllowsReadsFromEitherEnd) {
  auto const ends = co_await way.connected();
  for (auto const &each : {ends, support::ends{ends.far, ends.near}}) {
    auto const source = each.target(10'000);
    auto const copy = each.buffer(10'000);
    support::fill(source->bytes(), 2);
    auto const remote = verbena::remote_mr::deserialize(source->serialize());
    co_await each.near->read(remote, copy);
    EXPECT_TRUE(support::holds(copy->bytes(), 2));
  }
}

WAY_TEST(Connection, ReadsBackWhatWasWorkedOut) {
  auto const ends = co_await way.connected();
  auto const &port = *ends.near->pd_ptr()->device_ptr();
  auto const near = ends.near->peer_path();
  auto const far = ends.far->peer_path();
  EXPECT_EQ(near.mtu, 128U << port.port_attributes().active_mtu);
  EXPECT_EQ(far.mtu, near.mtu);
  EXPECT_EQ(near.peer_qp_num, ends.far->qp_num());
  EXPECT_EQ(far.peer_qp_num, ends.near->qp_num());
  EXPECT_EQ(near.outgoing_reads, 16);
  EXPECT_THAT(near.peer_gid.raw, testing::ElementsAreArray(port.gid(far.gid_index).raw));
}

WAY_TEST(Connection, TakesTheLowerMtuAndReadDepthOfEitherEnd) {
  connection_options const modest{.qp = {.mtu = 256, .read_depth = 2}};
  for (auto const &[near, far] :
       {std::pair(modest, connection_options()), std::pair(connection_options(), modest)}) {
    auto const ends = co_await way.connected(near, far);
    for (auto const &path : {ends.near->peer_path(), ends.far->peer_path()}) {
      EXPECT_EQ(path.mtu, 256);
      EXPECT_EQ(path.outgoing_reads, 2);
      EXPECT_EQ(path.incoming_reads, 2);
    }
    EXPECT_TRUE(support::is_zero(std::as_bytes(std::span(ends.far->user_data()))));
    EXPECT_TRUE(co_await works(ends));
  }
}

WAY_TEST(Connection, TakesAChosenDevicePortAndGid) {
  auto const usual = co_await way.connected();
  auto const name = usual.near->pd_ptr()->device_ptr()->name();
  connection_options const chosen{
      .device = name, .device_port = 1, .qp = {.gid_index = usual.near->peer_path().gid_index}};
  auto const ends = co_await way.connected(chosen, chosen);
  EXPECT_EQ(ends.near->peer_path().gid_index, chosen.qp.gid_index);
  EXPECT_TRUE(co_await works(ends));
}

WAY_TEST(Connection, NamesADevicePortOrGidThatIsNotThere) {
  auto server = co_await way.listen();
  EXPECT_THAT(co_await failure_of(way.connect(server.port(), {.device = "absent0"})),
              fails_with(errc::no_device, "absent0"));
  EXPECT_THAT(co_await failure_of(way.connect(server.port(), {.device_port = 9})),
              fails_with(errc::no_device, "no port 9"));
  auto const no_gid = co_await failure_of(way.connect(server.port(), {.qp = {.gid_index = 200}}));
  EXPECT_THAT(no_gid.what(), testing::HasSubstr("GID index 200 is empty"));
}

WAY_TEST(Connection, GivesEachEndThePeersUserData) {
  auto const request = bytes_of("request");
  auto const reply = bytes_of("reply");
  auto const ends = co_await way.connected({.user_data = request}, {.user_data = reply});
  EXPECT_EQ(ends.far->user_data(), bytes_of("request", way.is_cm() ? 56 : 0));
  EXPECT_EQ(ends.near->user_data(), bytes_of("reply", way.is_cm() ? 196 : 0));
}

WAY_TEST(Connection, TakesUserDataUpToItsLimitAndNoMore) {
  std::vector<std::uint8_t> request(
      way.is_cm() ? connection_options::max_cm_request_data : connection_options::max_user_data, 1);
  std::vector<std::uint8_t> reply(
      way.is_cm() ? connection_options::max_cm_reply_data : connection_options::max_user_data, 2);
  auto const ends = co_await way.connected({.user_data = request}, {.user_data = reply});
  EXPECT_EQ(ends.far->user_data(), request);
  EXPECT_EQ(ends.near->user_data(), reply);
  request.push_back(1);
  reply.push_back(2);
  EXPECT_THAT(co_await failure_of(way.connect(1, {.user_data = request})),
              fails_with(errc::too_long, "limit"));
  EXPECT_THAT(co_await failure_of(way.listen({.user_data = reply})), fails_with(errc::too_long, "limit"));
}

// Under the smallest limits, each QP fills a CQ.
bool has_roomy_cqs(verbena::qp const &on) { return on.pd_ptr()->device_ptr()->attributes().max_cqe > 16; }

WAY_TEST(Connection, HasItsOwnDomainAndSharesTheDeviceAndCq) {
  auto const first = co_await way.connected();
  auto const second = co_await way.connected();
  EXPECT_NE(first.far->pd_ptr(), second.far->pd_ptr());
  EXPECT_NE(first.near->pd_ptr(), second.near->pd_ptr());
  EXPECT_EQ(first.near->pd_ptr()->device_ptr(), second.far->pd_ptr()->device_ptr());
  EXPECT_EQ(first.near->send_cq_ptr() == second.far->recv_cq_ptr(), has_roomy_cqs(*first.near));
}

WAY_TEST(Connection, RefusesAnotherConnectionsKeyAndSaysSo) {
  support::expected_mistake const wrong_domain("wrong-domain");
  auto const completions = std::make_shared<verbena::cq>(std::make_shared<verbena::device>());
  for (auto const &options : {connection_options(), connection_options{.cq = completions}}) {
    auto server = co_await way.listen(options);
    auto const owner = co_await way.join(server);
    auto const stranger = co_await way.join(server);
    auto const secret = owner.target(16);
    support::fill(secret->bytes(), 1);
    auto const copy = stranger.buffer(16);
    EXPECT_THAT(co_await failure_of(stranger.far->lend(secret->slice(), verbena::access::remote_read)),
                fails_with(std::errc::invalid_argument, "belongs to another protection domain"));
    EXPECT_THAT(co_await failure_of(stranger.near->read(secret->remote(), copy)),
                fails_with(verbena::completion_code(IBV_WC_REM_ACCESS_ERR), "remote key belongs to another"));
    EXPECT_TRUE(support::is_zero(copy->bytes()));
    EXPECT_TRUE(co_await works(owner));
  }
}

WAY_TEST(Connection, BlamesNoDomainForAMissingRight) {
  support::expected_mistake const wrong_access("wrong-access");
  auto const ends = co_await way.connected();
  auto const closed = ends.target(16, verbena::access::remote_write);
  auto const why = co_await failure_of(ends.near->read(closed->remote(), ends.buffer(16)));
  EXPECT_THAT(why, fails_with(verbena::completion_code(IBV_WC_REM_ACCESS_ERR), "does not grant remote_read"));
}

TEST_P(Connection, SharesADomainThatWasMadeBeforeAnyLoop) {
  auto const &how = GetParam();
  auto const domain = verbena::domain_for(how.at(0));
  EXPECT_NE(domain, verbena::domain_for(how.at(0)));
  auto const table = domain->allocate(16, verbena::access::remote_read);
  support::fill(table->bytes(), 1);
  verbena::loop here;
  auto server = here.run(how.listen({.pd = domain}));
  for (int client = 0; client < 2; ++client) {
    auto const ends = here.run(how.join(server));
    auto const copy = ends.buffer(16);
    here.run(ends.near->read(table->remote(), copy));
    EXPECT_TRUE(support::holds(copy->bytes(), 1));
    EXPECT_EQ(ends.near->send_cq_ptr() == ends.far->send_cq_ptr(), has_roomy_cqs(*ends.near));
  }
  EXPECT_THAT([] { verbena::domain_for("no port"); }, support::refuses_with(errc::bad_address, "host:port"));
}

static task<void> use_own_domain_cq_and_srq(way way) {
  auto const opened = std::make_shared<verbena::device>();
  auto const domain = std::make_shared<verbena::pd>(opened);
  auto const completions = std::make_shared<verbena::cq>(opened);
  auto const shared = std::make_shared<verbena::srq>(domain, 4);
  auto const ends = co_await way.connected({.pd = domain}, {.cq = completions, .srq = shared});
  EXPECT_EQ(ends.near->pd_ptr(), domain);
  EXPECT_EQ(ends.far->send_cq_ptr(), completions);
  auto const [got, sent] = co_await verbena::when_all(shared->receive(), ends.near->send("hello", 5));
  EXPECT_EQ(got.text(), "hello");
  EXPECT_EQ(got.qp_ptr(), ends.far);
}

WAY_TEST(Connection, UsesTheProgramsOwnDomainCqAndSrq) {
  return support::needing(support::srqs, use_own_domain_cq_and_srq(way));
}

WAY_TEST(Connection, HasReceivesPostedBeforeItIsLive) {
  // With no retry, a send that finds no receive fails.
  connection_options const impatient{.via = way.via, .qp = {.rnr_retries = 0}};
  std::array<char, 2> at_server{};
  std::array<char, 2> at_client{};
  verbena::scope receives;
  auto server = co_await way.listen(impatient);
  server.on_request([&](verbena::connection_request &request) {
    EXPECT_EQ(request.qp->native_handle()->state, IBV_QPS_INIT);
    receives.spawn(request.qp->recv(at_server.data(), 1));
  });
  auto const near = co_await verbena::connect(server.address(), impatient, [&](qp_ptr const &early) {
    EXPECT_EQ(early->native_handle()->state, IBV_QPS_INIT);
    receives.spawn(early->recv(at_client.data(), 1));
  });
  co_await near->send("c", 1);
  auto const far = co_await server.accept();
  co_await far->send("s", 1);
  co_await receives.join();
  EXPECT_STREQ(at_server.data(), "c");
  EXPECT_STREQ(at_client.data(), "s");
}

WAY_TEST(Connection, TellsTheServerThatTheClientClosed) {
  auto const ends = co_await way.connected();
  co_await ends.near->close();
  EXPECT_EQ(co_await ends.far->closed(), errc::peer_closed);
}

WAY_TEST(Connection, EndsTheClientsReceiveWhenTheServerDropsIt) {
  auto ends = co_await way.connected();
  ends.far.reset();
  auto const failure = co_await failure_of(ends.near->recv(ends.buffer(8)));
  EXPECT_EQ(failure.cause(), errc::peer_closed);
}

TEST_P(Connection, EndsWhenThePeerIsKilled) {
  auto const &how = GetParam();
  support::child peer([&](support::line &parent) {
    verbena::loop own;
    auto const kept = own.run(how.connect(parent.get<std::uint16_t>()));
    ADD_FAILURE() << "it ended before the kill: " << own.run(kept->closed()).message();
  });
  verbena::loop here;
  auto server = here.run(how.listen());
  peer.put(server.port());
  auto const accepted = here.run(server.accept());
  peer.kill();
  // RDMA CM disconnects for a process that has died, just as the process would have.
  EXPECT_EQ(here.run(accepted->closed()), how.is_cm() ? errc::peer_closed : errc::peer_lost);
}

TEST_P(Connection, OutlivesTheLoopThatMadeIt) {
  auto const ends = verbena::run(GetParam().connected());
  EXPECT_TRUE(verbena::run(works(ends)));
  verbena::loop last;
  last.run(ends.near->close());
  EXPECT_EQ(last.run(ends.far->closed()), errc::peer_closed);
}

WAY_TEST(Connection, HearsOfAClosingThroughACqThatAnotherThreadDrives) {
  auto const completions = std::make_shared<verbena::cq>(std::make_shared<verbena::device>());
  verbena::cq_poller const poller(completions);
  auto const ends = co_await way.connected({}, {.cq = completions});
  EXPECT_TRUE(co_await works(ends));
  co_await ends.near->close();
  EXPECT_EQ(co_await ends.far->closed(), errc::peer_closed);
}

WAY_TEST(Connection, SurvivesTheDestructorsOfAForkedChild) {
  std::optional server = co_await way.listen();
  auto ends = co_await way.join(*server);
  support::child forked([&](support::line &) {
    ends = {};
    server.reset();
  });
  EXPECT_TRUE(forked.passed());
  co_await verbena::sleep_for(support::a_moment);
  EXPECT_TRUE(co_await works(ends));
  EXPECT_TRUE(co_await serves(way, *server));
}

}  // namespace connecting
