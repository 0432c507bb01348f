#include <fmt/format.h>

#include <thread>

#include "connect/fixture.h"
#include "support/process.h"
#include "support/soft_device.h"

namespace connecting {

EVERY_WAY_SUITE(SoftPort);

struct arranged_end {
  void arrange() const {
    for (auto const &[command, argument] : settings) support::soft_control(command, argument);
  }

  std::vector<std::pair<char const *, char const *>> settings;
  connection_options options;
};

// Sends 4 KiB each way, and gives the path.
static task<verbena::qp::path> trade(qp_ptr peer) {
  auto const sent = peer->pd_ptr()->allocate(4096);
  auto const received = peer->pd_ptr()->allocate(4096);
  support::fill(sent->bytes(), 3);
  co_await verbena::when_all(peer->recv(received), peer->send(sent));
  EXPECT_TRUE(support::holds(received->bytes(), 3));
  co_return peer->peer_path();
}

// The paths of a client and a server, in processes that each arrange the device for themselves.
static std::array<verbena::qp::path, 2> paths_between(way const &how, arranged_end const &near,
                                                      arranged_end const &far) {
  support::child server([&](support::line &test) {
    far.arrange();
    verbena::loop own;
    auto listener = own.run(how.listen(far.options));
    test.put(listener.port());
    auto const peer = own.run(listener.accept());
    test.put(own.run(trade(peer)));
    test.wait();
  });
  auto const port = server.get<std::uint16_t>();
  support::child client([&](support::line &test) {
    near.arrange();
    verbena::loop own;
    auto const peer = own.run(how.connect(port, near.options));
    test.put(own.run(trade(peer)));
    test.wait();
  });
  std::array const paths{client.get<verbena::qp::path>(), server.get<verbena::qp::path>()};
  for (auto *each : {&client, &server}) {
    each->signal();
    EXPECT_TRUE(each->passed());
  }
  return paths;
}

// Link-local first, RoCE v1 before v2, and holes between.
static arranged_end with_gids(std::initializer_list<char const *> more = {}) {
  arranged_end made{{{"profile", "roce"}}};
  for (auto const *gid :
       {"0=fe80::1/v1", "1=fe80::1", "4=192.0.2.7/v1", "5=192.0.2.7", "8=2001:db8::7/v1", "9=2001:db8::7"})
    made.settings.emplace_back("gid", gid);
  for (auto const *gid : more) made.settings.emplace_back("gid", gid);
  return made;
}

TEST_P(SoftPort, LoopbackMeansTheDevicesOwnRoceV2Address) {
  for (auto const &path : paths_between(GetParam(), with_gids(), with_gids()))
    EXPECT_EQ(path.gid_index, GetParam().is_ipv6 ? 9 : 5);
}

TEST_P(SoftPort, EachEndFindsTheConnectionsAddressInItsOwnTable) {
  auto const [near, far] = paths_between(GetParam(), with_gids({"12=127.0.0.1/v1", "13=127.0.0.1", "14=::1"}),
                                         with_gids({"20=::1", "21=127.0.0.1"}));
  EXPECT_EQ(near.gid_index, GetParam().is_ipv6 ? 14 : 13);
  EXPECT_EQ(far.gid_index, GetParam().is_ipv6 ? 20 : 21);
}

TEST_P(SoftPort, TheGidCanBeOverridden) {
  auto both = with_gids();
  both.options.qp.gid_index = GetParam().is_ipv6 ? 8 : 4;
  for (auto const &path : paths_between(GetParam(), both, both))
    EXPECT_EQ(path.gid_index, both.options.qp.gid_index);
}

TEST_P(SoftPort, TheSmallerMtuOfTwoPortsIsUsed) {
  arranged_end const small{{{"limit", "mtu=1024"}}};
  for (auto const &path : paths_between(GetParam(), small, {})) EXPECT_EQ(path.mtu, 1024);
  for (auto const &path : paths_between(GetParam(), {}, small)) EXPECT_EQ(path.mtu, 1024);
}

TEST_P(SoftPort, ThatTakesNothingInlineStillConnects) {
  arranged_end const plain{{{"limit", "inline_size=0"}}};
  for (auto const &path : paths_between(GetParam(), plain, plain)) EXPECT_NE(path.peer_qp_num, 0);
}

// Whether a client whose address is 192.0.2.8 gets in. It is another host's unless the server's port has it.
static bool admits_a_client(char const *listening_on, arranged_end const &far) {
  support::child server([&](support::line &test) {
    far.arrange();
    verbena::run([&]() -> task<void> {
      auto listener = co_await verbena::listen(listening_on);
      test.put(listener.port());
      co_await verbena::readable(test.fd());
    }());
  });
  auto const address = "192.0.2.7:" + std::to_string(server.get<std::uint16_t>());
  support::child client([&](support::line &test) {
    with_gids({"6=192.0.2.8"}).arrange();
    auto const made = verbena::run(verbena::as_result(verbena::connect(address, {.qp = {.gid_index = 6}})));
    if (!made) {
      EXPECT_THAT(made.error(), fails_with(errc::rejected, "serves only its own host"));
    }
    test.put(static_cast<bool>(made));
  });
  auto const admitted = client.get<bool>();
  EXPECT_TRUE(client.passed());
  server.signal();
  EXPECT_TRUE(server.passed());
  return admitted;
}

TEST(SoftRoce, AListenerOnLoopbackServesOnlyItsOwnHost) {
  EXPECT_FALSE(admits_a_client("127.0.0.1:0", with_gids()));
  EXPECT_TRUE(admits_a_client("127.0.0.1:0", with_gids({"6=192.0.2.8"})));
  EXPECT_TRUE(admits_a_client("192.0.2.7:0", with_gids()));
}

// Soft-RoCE reports a wrong local key only as a flush.
WAY_TEST(SoftPort, ExplainsALocalKeyOfAnotherConnection) {
  support::expected_mistake const wrong_domain("wrong-domain");
  auto const ends = co_await way.connected();
  auto const theirs = ends.target(4096);
  EXPECT_THAT(co_await failure_of(ends.near->write(theirs->remote(), theirs)),
              fails_with(verbena::completion_code(IBV_WC_LOC_PROT_ERR), "local key belongs to another"));
}

WAY_SUITE(SoftFault, cm_ipv4, tcp_ipv4);

TEST_P(SoftFault, InAnyVerbGivesAnErrorAndLeaksNoDescriptor) {
  auto const attempt = [] {
    return verbena::run(verbena::as_result(GetParam().connected({}, {.timeout = 1s})));
  };
  ASSERT_TRUE(attempt());
  auto const before = open_descriptors();
  for (auto const *verb : {"ibv_open_device", "ibv_query_port", "ibv_alloc_pd", "ibv_create_comp_channel",
                           "ibv_create_cq", "ibv_create_qp", "ibv_modify_qp"}) {
    int failures = 0;
    // Closing moves each QP too, but only after these calls.
    for (int call = 1; call <= 6; ++call) {
      support::soft_fault const fault(fmt::format("fail={}:{}", verb, call));
      auto const outcome = attempt();
      if (outcome) continue;
      ++failures;
      EXPECT_THAT(outcome.error().what(), testing::HasSubstr("Input/output error")) << verb << ' ' << call;
    }
    EXPECT_GT(failures, 0) << verb;
  }
  ASSERT_TRUE(attempt());
  // The device's own thread closes the far end of its sockets, a moment later.
  for (int tries = 0; tries < 500 && open_descriptors() > before; ++tries) std::this_thread::sleep_for(10ms);
  EXPECT_LE(open_descriptors(), before);
}

}  // namespace connecting
