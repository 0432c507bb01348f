#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>

#include "doctor/checks.h"
#include "doctor/isolated.h"
#include "doctor/privacy.h"

namespace cli {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::Optional;

auto is_reported_as(char const *words) {
  return testing::ThrowsMessage<std::runtime_error>(HasSubstr(words));
}

TEST(own_process, gives_an_answer_longer_than_a_pipe_holds) {
  EXPECT_EQ(in_own_process(60s, [] { return std::string(100'000, 'x'); }), std::string(100'000, 'x'));
}

TEST(own_process, passes_on_what_was_thrown) {
  auto const work = []() -> std::string { throw std::logic_error("wrong byte"); };
  EXPECT_THAT([&] { in_own_process(60s, work); }, is_reported_as("wrong byte"));
}

TEST(own_process, outlives_a_crash) {
  EXPECT_THAT([] { in_own_process(60s, [] { return std::to_string(std::raise(SIGKILL)); }); },
              is_reported_as("it crashed: Killed"));
}

TEST(own_process, is_killed_at_its_deadline) {
  EXPECT_THAT([] { in_own_process(20ms, [] { return std::to_string(pause()); }); },
              is_reported_as("it hung, and was killed after 0.02 s"));
}

TEST(doctors_report, masks_every_kind_of_address) {
  for (std::string const address :
       {"192.0.2.1", "::ffff:192.0.2.1", "::1", "fe80::", "fe80::5054:ff:fe12:3456", "2001:DB8:1::7",
        "2001:db8:1:2:3:4:5:6", "02:00:00:00:00:01", "fe:80:00:00:00:00:00:00:02:00:00:ff:fe:00:00:01"}) {
    EXPECT_EQ(without_addresses("GID 1 is " + address + ", and"), "GID 1 is (address), and") << address;
  }
  EXPECT_EQ(without_addresses("[2001:db8::1]:7471 192.0.2.1:7471"), "[(address)]:7471 (address):7471");
  EXPECT_EQ(without_addresses("enx0a1b2c3d4e5f, ibx525400c0fe123455"), "enx(address), ibx(address)");
}

TEST(doctors_report, keeps_what_only_looks_like_an_address) {
  std::string const text =
      "qp_options::ack_timeout, errc::bad_address, 0x7f0a1b2c3d4e, 8.0 MiB, fail=ibv_reg_mr:1";
  EXPECT_EQ(without_addresses(text), text);
}

TEST(doctors_transports, are_unsupported_with_a_reason_unless_infiniband_or_roce) {
  EXPECT_EQ(why_unsupported(IBV_TRANSPORT_IB), std::nullopt);
  EXPECT_THAT(why_unsupported(IBV_TRANSPORT_IWARP),
              Optional(testing::ContainsRegex("iWARP.*RNR.*immediates")));
  EXPECT_THAT(why_unsupported(IBV_TRANSPORT_UNSPECIFIED), Optional(testing::ContainsRegex("EFA.*RC")));
  EXPECT_THAT(why_unsupported(IBV_TRANSPORT_USNIC_UDP), Optional(HasSubstr("RC")));
}

}  // namespace
}  // namespace cli
