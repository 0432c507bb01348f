#include <sys/resource.h>

#include <fstream>
#include <list>

#include "soft/launch.h"
#include "soft/lender.h"

// What a peer costs, and what the limits of a process do.
namespace verbs {
namespace {

std::size_t address_space() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * static_cast<std::size_t>(getpagesize());
}

std::size_t open_descriptors() {
  return static_cast<std::size_t>(std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}));
}

void set_limit(int resource, rlim_t most) {
  rlimit both{};
  getrlimit(resource, &both);
  both.rlim_cur = most;
  must(setrlimit(resource, &both), "setrlimit");
}

void in_own_process(void (*body)()) {
  EXPECT_TRUE(support::child([&](support::line &) { body(); }).passed());
}

using each_peer = testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(with, each_peer, mapped_and_private(), kind_name);

TEST_P(each_peer, costs_at_most_64_mib_of_address_space_and_3_descriptors) {
  constexpr std::size_t count = 20;
  std::list<lender> peers;
  for (std::size_t made = 0; made <= count; ++made) peers.emplace_back(GetParam());
  device const nic;
  std::list<endpoint> ends;
  auto const use = [&](lender const &peer) {
    auto &end = ends.emplace_back(nic);
    write_read_and_add(end, peer.connect(end));
    EXPECT_EQ(end.run({.local = {end.memory.local(0, 1000)}}), IBV_WC_SUCCESS);
  };
  use(peers.front());  // This one also pays for the C library's arenas.
  auto const bytes_before = address_space();
  auto const descriptors_before = open_descriptors();
  std::for_each(std::next(peers.begin()), peers.end(), use);
  EXPECT_LE(address_space() - bytes_before, count * (64 << 20));
  EXPECT_LE(open_descriptors() - descriptors_before, count * 3);
}

TEST(a_limit_on_files, of_1_gib_is_no_obstacle) {
  in_own_process([] {
    set_limit(RLIMIT_FSIZE, 1 << 30);
    lender const peer("memfd");
    device const nic;
    endpoint a(nic);
    write_read_and_add(a, peer.connect(a));
  });
}

TEST(a_limit_on_files, that_is_reached_refuses_the_queue_and_raises_no_signal) {
  in_own_process([] {
    set_limit(RLIMIT_FSIZE, 16 << 20);
    device const nic;
    std::vector<owned<ibv_srq>> queues;
    ibv_srq_init_attr init{.attr = {30'000, 1}};
    while (auto *const made = ibv_create_srq(nic.pd.get(), &init)) queues.emplace_back(made);
    EXPECT_EQ(errno, EFBIG);
  });
}

// Connects with no room for one more peer, and then with room.
void expect_refusal(int resource, std::size_t (*in_use)(), int error) {
  lender const peer("memfd");
  device const nic;
  endpoint a(nic);
  rlimit before{};
  getrlimit(resource, &before);
  a.aim(peer.get<address>());
  a.advance(IBV_QPS_INIT);
  set_limit(resource, in_use());
  EXPECT_EQ(a.try_move(IBV_QPS_RTR, mask_for(IBV_QPS_RTR)), error);
  set_limit(resource, before.rlim_cur);
  a.advance(IBV_QPS_RTS);
  peer.put(a.self);
  peer.signal();
  peer.wait();
  write_read_and_add(a, peer.get<ibv_sge>());
}

TEST(a_connection, beyond_the_limit_on_descriptors_is_refused_with_that_cause) {
  in_own_process([] { expect_refusal(RLIMIT_NOFILE, [] { return open_descriptors() - 1; }, EMFILE); });
}

// A sanitizer maps memory of its own at any moment.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST(a_connection, beyond_the_limit_on_address_space_is_refused_with_that_cause) {
  in_own_process([] { expect_refusal(RLIMIT_AS, [] { return address_space() + (4 << 20); }, ENOMEM); });
}
#endif

}  // namespace
}  // namespace verbs
