#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include <fstream>

#include "hostile/allocations.h"
#include "hostile/isolated.h"

namespace hostile {
namespace {

// From here on, any system call of this thread but exit_group kills the process.
void forbid_system_calls() {
  std::array<sock_filter, 4> steps{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
  }};
  sock_fprog const program{steps.size(), steps.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot install a seccomp filter");
}

HOSTILE_TEST(SteadyState, APoolNeitherAllocatesNorCallsTheSystem) {
  constexpr int warm_up = 10;
  rig const bench;
  buffer_pool pool(bench.domain);
  std::size_t before = 0;
  for (int round = 0; round < 1000; ++round) {
    if (round == warm_up) {
      before = allocations();
      forbid_system_calls();
    }
    auto const small = co_await pool.take(static_cast<std::size_t>(round % 64));
    auto const middling = pool.try_take(5000);
    auto const large = co_await pool.take(100'000);
  }
  syscall(SYS_exit_group, before != 0 && allocations() == before ? 0 : 1);
}

HOSTILE_TEST(PoolGrowth, ThatFailsIsTheCallersErrorAndLosesNothing) {
  rig const bench;
  buffer_pool pool(bench.domain, {.cap = 4096});
  {
    soft_fault const refused("fail=ibv_reg_mr:1");
    auto const refusal = co_await failure_of(pool.take(64));
    EXPECT_THAT(refusal, fails_with(std::errc::io_error, "cannot register"));
  }
  EXPECT_TRUE(pool.try_take(4096));
}

HOSTILE_TEST(PoolGrowth, StaysWithinTheLongestRegion, "region_size=4K") {
  rig const bench;
  buffer_pool pool(bench.domain);
  auto const first = co_await pool.take(4096);
  auto const second = co_await pool.take(4096);
  EXPECT_NE(first.slice().lkey(), second.slice().lkey());
  auto const refusal = co_await failure_of(pool.take(4097));
  EXPECT_THAT(refusal, fails_with(errc::too_long, "at most 4096"));
}

// Registered memory lies in memfds, so this is what the pools have touched.
std::size_t shared_bytes_resident() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "RssShmem:") {
  }
  std::size_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * kib;
}

// Messages of that size in the library's buffers, that many bytes in all.
task<std::vector<channel::message>> hoard(channel &from, channel &at, std::size_t size, std::size_t total) {
  std::string const bytes(size, 'x');
  std::vector<channel::message> held;
  while (held.size() * size < total) {
    auto [sent, got] = co_await when_all(from.send(std::string_view(bytes)), at.recv());
    held.push_back(std::move(*got));
  }
  co_return held;
}

task<bool> resident_falls_below(std::size_t bytes) {
  for (int tries = 0; tries < 500 && shared_bytes_resident() >= bytes; ++tries) co_await sleep_for(20ms);
  co_return shared_bytes_resident() < bytes;
}

HOSTILE_TEST(LibraryPool, GivesBackWhatALiveConnectionNoLongerUses) {
  auto const both = co_await connected();
  auto [out, in] = co_await when_all(channel::open(both.near), channel::open(both.far));
  auto const before = shared_bytes_resident();
  auto held = co_await hoard(out, in, mib, 16 * mib);
  // By now the sweeps have ceased, and it takes a return to start them again.
  co_await sleep_for(2200ms);
  EXPECT_GE(shared_bytes_resident(), before + 15 * mib);
  std::jthread([&] { held.clear(); }).join();
  EXPECT_TRUE(co_await resident_falls_below(before + 2 * mib));
  EXPECT_EQ((co_await hoard(out, in, mib, mib)).front().text(), std::string(mib, 'x'));
}

TEST(LibraryPool, ShrinksOnALaterLoopThanItGrewOn) {
  isolated([] {
    auto const both = rig().pair();
    auto const target = both.target(64 * kib);
    std::vector<std::byte> unregistered(64 * kib);
    auto const stage = [&](int at_once) -> task<void> {
      scope writes;
      for (; at_once != 0; --at_once)
        writes.spawn(both.near->write(target->remote(), unregistered.data(), unregistered.size()));
      co_await writes.join();
    };
    hostile::run(stage(64));
    auto const grown = shared_bytes_resident();
    verbena::loop later;
    later.run(stage(1));
    EXPECT_TRUE(later.run(resident_falls_below(grown - 3 * mib)));
  });
}

HOSTILE_TEST(LibraryPool, ServesOneSizeFromWhatAnotherLeftIdle) {
  auto const both = co_await connected();
  auto [out, in] = co_await when_all(channel::open(both.near), channel::open(both.far));
  auto const before = shared_bytes_resident();
  for (std::size_t size = 32 * kib; size <= mib; size *= 2) co_await hoard(out, in, size, 16 * mib);
  // The soft device may map each byte a second time.
  EXPECT_LT(shared_bytes_resident(), before + 2 * 28 * mib);
}

HOSTILE_TEST(SteadyState, SweepsCostALoadNoRegistrationAndNoAllocation) {
  auto const both = rig().pair();
  auto const target = both.target(64 * kib);
  std::vector<std::byte> bytes(64 * kib);
  auto const load = [&](clock::duration span) -> task<std::size_t> {
    auto const before = allocations();
    for (auto const end = clock::now() + span; clock::now() < end; co_await sleep_for(5ms)) {
      for (std::size_t size = kib; size <= bytes.size(); size *= 4)
        co_await both.near->read(target->remote(), bytes.data(), size);
    }
    co_return allocations() - before;
  };
  co_await load(100ms);
  soft_fault const refused("fail=ibv_reg_mr:1");
  EXPECT_EQ(co_await load(2200ms), 0U);
}

HOSTILE_TEST(PinningBudget, IsMetFromTheIdleMemoryOfEveryPool) {
  auto const both = rig().pair();
  soft_pinning_room(mib);
  auto const target = both.target(64 * kib);
  buffer_pool other(new_domain(), {.reserve = 64 * kib});
  std::vector<std::byte> bytes(64 * kib);
  co_await both.near->read(target->remote(), bytes.data(), bytes.size());
  std::jthread([&] { EXPECT_TRUE(other.try_take(512 * kib)); }).join();

  // This fits only without the user's half megabyte and the library's staging buffer.
  auto const large = both.buffer(896 * kib);
  EXPECT_EQ(other.registered_bytes(), 64 * kib);
  EXPECT_THAT([&] { both.buffer(8 * kib); },
              refuses_with(std::errc::not_enough_memory, "1048576 bytes pinned"));
}

HOSTILE_TEST(PinningBudget, IsMetFromThePoolThatMustGrow, "pinned_bytes=1M") {
  buffer_pool pool(new_domain());
  EXPECT_TRUE(pool.try_take(512 * kib));
  EXPECT_TRUE(pool.try_take(mib));
  EXPECT_EQ(pool.registered_bytes(), mib);
  co_return;
}

HOSTILE_TEST(PinningBudget, CanBeUsedUpByAPool, "pinned_bytes=100K") {
  buffer_pool pool(new_domain());
  std::vector<pooled_buffer> held;
  while (held.size() < 25) held.push_back(co_await pool.take(4 * kib));
  EXPECT_THAT(co_await failure_of(pool.take(4 * kib)),
              fails_with(std::errc::not_enough_memory, "102400 bytes pinned"));
}

HOSTILE_TEST(ForkedChild, GetsNoMemoryFromItsParentsPoolOrDomain) {
  rig const bench;
  buffer_pool pool(bench.domain);
  auto held = pool.try_take(64);
  fill(held.bytes(), 1);
  // One is at hand, for a path that takes no lock.
  EXPECT_TRUE(pool.try_take(64));
  child forked([&](line & /*parent*/) {
    // With a pool of its own, the child's thread has that path again.
    buffer_pool own(new_domain());
    EXPECT_TRUE(own.try_take(64));
    held = {};
    auto const names_the_fork = refuses_with(std::errc::operation_not_permitted, "before a fork");
    std::array<std::byte, 8> bytes{};
    EXPECT_THAT([&] { return pool.try_take(64); }, names_the_fork);
    EXPECT_THAT([&] { verbena::run(pool.take(64)); }, names_the_fork);
    EXPECT_THAT([&] { buffer_pool const another(bench.domain); }, names_the_fork);
    EXPECT_THAT([&] { bench.domain->allocate(64); }, names_the_fork);
    EXPECT_THAT([&] { bench.domain->reg_mr(bytes.data(), bytes.size(), access::none); }, names_the_fork);
    EXPECT_THAT([&] { pd const another(bench.nic); }, names_the_fork);
  });
  EXPECT_TRUE(forked.passed());
  EXPECT_TRUE(holds(held.bytes(), 1));
  EXPECT_NE(pool.try_take(64).addr(), held.addr());
  co_return;
}

}  // namespace
}  // namespace hostile
