#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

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
