#include <gmock/gmock.h>

#include "soft/launch.h"
#include "soft/lender.h"

// Several devices, and slow links.
namespace verbs {
namespace {

using clock = std::chrono::steady_clock;

// What a write from one device to an address of another ends with.
ibv_wc_status write_between(device const &from, device const &to, device const &addressed) {
  endpoint a(from);
  endpoint b(to);
  a.be_impatient();
  a.connect({addressed.gid, addressed.link.lid, b.self.qpn});
  b.connect(a.self);
  return a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 8)}, b.memory.remote()});
}

using several_devices = testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(on, several_devices, testing::Values("infiniband", "roce"), kind_name);

TEST_P(several_devices, each_have_a_name_and_addresses_of_their_own) {
  relaunched({"--devices", "3", "--profile", GetParam()}, [] {
    int count = 0;
    ibv_free_device_list(ibv_get_device_list(&count));
    ASSERT_EQ(count, 3);
    device const first(0);
    device const second(1);
    device const third(2);
    EXPECT_STREQ(ibv_get_device_name(third.context->device), "verbena2");
    EXPECT_NE(second.limits.node_guid, third.limits.node_guid);
    EXPECT_EQ(write_between(first, third, third), IBV_WC_SUCCESS);
    EXPECT_EQ(write_between(third, second, second), IBV_WC_SUCCESS);
    EXPECT_EQ(write_between(first, third, second), IBV_WC_RETRY_EXC_ERR);
  });
}

TEST_P(several_devices, suffer_only_the_faults_that_name_them) {
  relaunched({"--devices", "3", "--profile", GetParam(), "--fault", "verbena1:port-down"}, [] {
    device const first(0);
    device const second(1);
    device const third(2);
    EXPECT_EQ(second.link.state, IBV_PORT_DOWN);
    EXPECT_EQ(third.link.state, IBV_PORT_ACTIVE);
    EXPECT_EQ(write_between(first, third, third), IBV_WC_SUCCESS);
    EXPECT_EQ(write_between(first, second, second), IBV_WC_RETRY_EXC_ERR);
  });
}

TEST(a_fault, that_names_a_missing_device_is_refused) {
  auto const result = verbena_run({"--fault", "verbena1:drop-link", "true"});
  EXPECT_NE(result.exit_code(), 0);
  EXPECT_THAT(result.output, testing::HasSubstr("--devices 2"));
}

// A delay and a rate are least times, which no load of the machine can undercut.
clock::duration time_of(endpoint const &from, std::vector<request> const &chain) {
  auto const start = clock::now();
  EXPECT_EQ(post_chain(from, chain).first, 0);
  for (std::size_t count = 0; count < chain.size(); ++count) EXPECT_TRUE(completes(from.send_cq));
  return clock::now() - start;
}

TEST(a_slow_link, delays_requests_from_its_process) {
  relaunched({"--fault", "delay=30ms"}, [] {
    circuit const both;
    EXPECT_GE(time_of(both.a, {both.write()}), 30ms);
    EXPECT_EQ(both.b.memory.at(0, 8), both.a.memory.at(0, 8));
  });
}

TEST(a_slow_link, delays_requests_to_its_process_without_using_up_their_retries) {
  support::child slow([](support::line &parent) {
    support::soft_control("fault", "delay=100ms");
    lend_memory_to(parent);
  });
  device const nic;
  endpoint a(nic);
  a.be_impatient();
  meet(a, slow);
  EXPECT_GE(time_of(a, {{IBV_WR_RDMA_READ, {a.memory.local(0, 8)}, slow.get<ibv_sge>()}}), 100ms);
}

TEST(a_slow_link, carries_no_more_than_its_rate_until_the_fault_is_cleared) {
  circuit const both;
  {
    support::soft_fault const slow("verbena0:rate=1M");
    EXPECT_GE(time_of(both.a, std::vector(4, both.write(16384))), 62ms);
  }
  both.a.post(both.write(16384));
  ibv_wc wc{};
  EXPECT_EQ(ibv_poll_cq(both.a.send_cq.get(), 1, &wc), 1);
}

}  // namespace
}  // namespace verbs
