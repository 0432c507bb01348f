#include "connect/fixture.h"
#include "support/process.h"
#include "support/soft_device.h"

// The library's choice among devices. Of three, verbena1 has the address 198.18.1.1, and verbena2 198.18.2.1.
namespace connecting {

using soft_settings = std::vector<std::pair<char const *, char const *>>;

static void on_three_devices(soft_settings const &settings, std::function<task<void>()> const &body) {
  support::child process([&](support::line &) {
    support::soft_control("devices", "3");
    for (auto const &[command, argument] : settings) support::soft_control(command, argument);
    verbena::run(verbena::with_timeout(support::deadline, body()));
  });
  EXPECT_TRUE(process.passed());
}

// The devices of a client and a server that have exchanged a message.
static task<std::string> devices_of(std::string host, verbena::via by, std::string near = "",
                                    std::string far = "") {
  connection_options const listening{.via = by, .device = far};
  connection_options const calling{.via = by, .device = near};
  auto listener = co_await verbena::listen("0.0.0.0:0", listening);
  auto const client = co_await verbena::connect(host + ':' + std::to_string(listener.port()), calling);
  auto const server = co_await listener.accept();
  int const sent = 7;
  int received = 0;
  co_await verbena::when_all(server->recv(&received, sizeof received), client->send(&sent, sizeof sent));
  EXPECT_EQ(received, sent);
  co_return client->pd_ptr()->device_ptr()->name() + ' ' + server->pd_ptr()->device_ptr()->name();
}

TEST(SoftDeviceChoice, OverRdmaCmFollowsTheAddress) {
  for (auto const *profile : {"infiniband", "roce"}) {
    on_three_devices({{"profile", profile}}, []() -> task<void> {
      EXPECT_EQ(co_await devices_of("127.0.0.1", verbena::via::rdma_cm), "verbena0 verbena0");
      EXPECT_EQ(co_await devices_of("198.18.2.1", verbena::via::rdma_cm), "verbena2 verbena2");
    });
  }
}

TEST(SoftDeviceChoice, OverTcpIsTheDeviceThatHasTheSocketsAddress) {
  on_three_devices({{"gid", "0=192.0.2.1"}, {"gid", "verbena2:5=127.0.0.1"}}, []() -> task<void> {
    EXPECT_EQ(co_await devices_of("127.0.0.1", verbena::via::tcp), "verbena2 verbena2");
  });
}

TEST(SoftDeviceChoice, PassesOverAPortThatIsDown) {
  on_three_devices({{"fault", "verbena0:port-down"}}, []() -> task<void> {
    EXPECT_EQ(co_await devices_of("127.0.0.1", verbena::via::tcp), "verbena1 verbena1");
  });
}

TEST(SoftDeviceChoice, ThatIsNamedHoldsAtEachEnd) {
  for (auto const *profile : {"infiniband", "roce"}) {
    on_three_devices({{"profile", profile}}, []() -> task<void> {
      EXPECT_EQ(co_await devices_of("127.0.0.1", verbena::via::tcp, "verbena1", "verbena2"),
                "verbena1 verbena2");
      EXPECT_EQ(co_await devices_of("198.18.2.1", verbena::via::rdma_cm, "verbena2", "verbena2"),
                "verbena2 verbena2");
    });
  }
}

TEST(SoftDeviceChoice, ThatTheAddressContradictsIsAnErrorThatNamesItsDevice) {
  on_three_devices({}, []() -> task<void> {
    auto const why = co_await failure_of(devices_of("198.18.2.1", verbena::via::rdma_cm, "verbena1"));
    EXPECT_THAT(why.what(), testing::HasSubstr("is on port 1 of verbena2"));
  });
}

}  // namespace connecting
