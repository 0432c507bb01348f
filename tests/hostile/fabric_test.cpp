// What a real fabric and a real card ask of the library.
#include <fstream>

#include "hostile/isolated.h"

// As HOSTILE_TEST, on a device that has been given one command first.
#define FABRIC_TEST(suite, name, command, argument) \
  static task<void> suite##_##name##_task();        \
  TEST(suite, name) {                               \
    isolated([] {                                   \
      soft_control(command, argument);              \
      hostile::run(suite##_##name##_task());        \
    });                                             \
  }                                                 \
  static task<void> suite##_##name##_task()

namespace hostile {
namespace {

ibv_qp_attr attributes_of(qp const &end) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr ignored{};
  EXPECT_EQ(ibv_query_qp(end.native_handle(), &attributes,
                         IBV_QP_AV | IBV_QP_PKEY_INDEX | IBV_QP_MIN_RNR_TIMER, &ignored),
            0);
  return attributes;
}

task<void> ride_out(char const *fault) {
  auto const both = co_await connected();
  datagram_qp datagrams(both.near->pd_ptr(), both.near->send_cq_ptr());
  auto const last_two_seconds = [&]() -> task<void> {
    soft_fault const struck(fault);
    co_await sleep_for(2s);
  };
  co_await when_all(last_two_seconds(), exchange_messages(both));
  co_await datagrams.send(datagrams.resolve(datagrams.serialize()), "still here", 10);
  EXPECT_EQ((co_await datagrams.receive()).text(), "still here");
}

HOSTILE_TEST(DefaultTimers, RideOutAStallOfTwoSeconds) { co_await ride_out("drop-link"); }
HOSTILE_TEST(DefaultTimers, RideOutAPortFlapOfTwoSeconds) { co_await ride_out("port-down"); }

HOSTILE_TEST(DefaultTimers, AskFor40MicrosecondsAfterAMissedReceive) {
  constexpr int code_of_40_microseconds = 4;
  auto const both = co_await connected();
  EXPECT_EQ(attributes_of(*both.near).min_rnr_timer, code_of_40_microseconds);
  EXPECT_EQ(attributes_of(*both.far).min_rnr_timer, code_of_40_microseconds);
}

FABRIC_TEST(TrafficClass, AndServiceLevelReachTheQpEveryWay, "profile", "roce") {
  constexpr qp_options lossless{.traffic_class = 106, .service_level = 3};
  std::vector<ends> ways{rig().pair(lossless)};
  for (auto const way : {via::rdma_cm, via::tcp}) {
    connection_options const both{.via = way, .qp = lossless};
    ways.push_back(co_await connected(both, both));
  }
  for (auto const &both : ways) {
    for (auto const &end : {both.near, both.far}) {
      EXPECT_EQ(attributes_of(*end).ah_attr.grh.traffic_class, 106);
      EXPECT_EQ(attributes_of(*end).ah_attr.sl, 3);
    }
    co_await exchange_messages(both);
  }
}

FABRIC_TEST(TrafficClass, OfAnRdmaCmClientIsTheServersToo, "profile", "roce") {
  auto const both = co_await connected({.qp = {.traffic_class = 106}});
  EXPECT_EQ(attributes_of(*both.far).ah_attr.grh.traffic_class, 106);
}

FABRIC_TEST(TrafficClass, IsInADatagramsRoutingHeader, "profile", "roce") {
  rig const bench;
  datagram_qp sender(bench.domain, bench.completions, {.traffic_class = 106});
  datagram_qp receiver(bench.domain, bench.completions);
  co_await sender.send(sender.resolve(receiver.serialize()), "x", 1);
  auto const request = co_await receiver.receive();
  co_await receiver.send(receiver.sender_of(request), "y", 1);
  auto const reply = co_await sender.receive();
  // An IPv4 header takes the routing header's last 20 bytes, and its second is the type of service.
  for (auto const *each : {&request, &reply}) EXPECT_EQ(*(each->bytes().data() - 19), std::byte{106});
}

FABRIC_TEST(Partition, IsFoundByRdmaCm, "partition", "0x8001") {
  auto const both = co_await connected();
  EXPECT_EQ(attributes_of(*both.near).pkey_index, 1);
  co_await exchange_messages(both);
}

FABRIC_TEST(Partition, CanBeGivenOverTcpByHandAndForDatagrams, "partition", "0x8001") {
  constexpr qp_options member{.pkey_index = 1};
  connection_options const over_tcp{.via = via::tcp, .qp = member};
  co_await exchange_messages(co_await connected(over_tcp, over_tcp));
  rig const bench;
  co_await exchange_messages(bench.pair(member));
  datagram_qp datagrams(bench.domain, bench.completions, {.pkey_index = 1});
  co_await datagrams.send(datagrams.resolve(datagrams.serialize()), "x", 1);
  EXPECT_EQ((co_await datagrams.receive()).text(), "x");
  EXPECT_THAT(co_await failure_of(bench.pair(impatient).near->send("x", 1)),
              fails_with(completion_code(IBV_WC_RETRY_EXC_ERR), "a send"));
}

HOSTILE_TEST(FabricOptions, BeyondTheirRangeAreRefused) {
  rig const bench;
  EXPECT_THAT([&] { bench.pair({.service_level = 16}); },
              refuses_with(std::errc::invalid_argument, "0 to 15"));
  EXPECT_THAT([&] { bench.pair({.pkey_index = 128}); },
              refuses_with(std::errc::invalid_argument, "P_Key table"));
  co_return;
}

HOSTILE_TEST(StaleRejection, IsTriedAgainAFewTimes) {
  auto listener = co_await listen("127.0.0.1:0");
  std::optional<soft_fault> stale(std::in_place, "stale-connection");
  EXPECT_THAT(co_await failure_of(connect(listener.address())),
              testing::Property(&error::what, testing::HasSubstr("stale")));
  auto const forget = [&]() -> task<void> {
    co_await sleep_for(5ms);
    stale.reset();
  };
  auto const [near, forgotten, far] =
      co_await when_all(connect(listener.address()), forget(), listener.accept());
  ends const both{near, far};
  co_await exchange_messages(both);
}

FABRIC_TEST(Iwarp, IsRefusedAtOnceAndByName, "profile", "iwarp") {
  for (auto const way : {via::rdma_cm, via::tcp}) {
    EXPECT_THAT(co_await failure_of(listen("127.0.0.1:0", {.via = way})),
                fails_with(std::errc::operation_not_supported, "iWARP"));
  }
  EXPECT_THAT([] { rig().pair(); }, refuses_with(std::errc::operation_not_supported, "iWARP"));
}

FABRIC_TEST(Broadcom, GetsAllThatItTakesInlineAndNoWindows, "nic", "broadcom") {
  auto const both = co_await connected();
  EXPECT_EQ(both.near->capacities().max_inline_data, 96U);
  EXPECT_FALSE(both.near->pd_ptr()->device_ptr()->capabilities().type_2_windows);
}

std::size_t kibibytes_in_shared_huge_pages() {
  std::ifstream sums("/proc/self/smaps_rollup");
  std::string word;
  while (sums >> word && word != "ShmemPmdMapped:") {
  }
  std::size_t count = 0;
  sums >> count;
  return count;
}

// Whether it does depends on the kernel's version and settings.
bool kernel_collapses_a_memfd() {
  constexpr int collapse = 25;  // MADV_COLLAPSE
  soft_device_memory const probe(2 * huge_page_size);
  void *room = mmap(nullptr, 2 * huge_page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::size_t space = 2 * huge_page_size;
  std::align(huge_page_size, huge_page_size, room, space);
  auto *const page = static_cast<char *>(
      mmap(room, huge_page_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, probe.fd, 0));
  *page = 1;
  bool const does = madvise(page, huge_page_size, collapse) == 0;
  munmap(page, huge_page_size);
  return does;
}

HOSTILE_TEST(LargeAllocation, HasTransparentHugePagesWhereTheKernelGivesAny) {
  std::size_t const expected = kernel_collapses_a_memfd() ? 4 * kib : 0;
  auto const region = new_domain()->allocate(4 * mib);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(region->addr()) % huge_page_size, 0U);
  EXPECT_TRUE(is_zero(region->bytes()));
  EXPECT_GE(kibibytes_in_shared_huge_pages(), expected);
  co_return;
}

}  // namespace
}  // namespace hostile
