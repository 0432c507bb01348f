#include "hostile/isolated.h"

// How long an adaptive loop spins before it arms its CQ.
namespace hostile {
namespace {

// Watches through a context's table of operations. One thread polls and arms.
struct first_arming {
  static void watch(ibv_context &context) {
    original = context.ops;
    context.ops.poll_cq = [](ibv_cq *from, int most, ibv_wc *into) {
      int const taken = original.poll_cq(from, most, into);
      if (has_come) return taken;
      ++polls_before;
      if (taken > 0) last_news = verbena::clock::now();
      return taken;
    };
    context.ops.req_notify_cq = [](ibv_cq *armed, int solicited) {
      if (!has_come) quiet_before = verbena::clock::now() - last_news;
      has_come = true;
      return original.req_notify_cq(armed, solicited);
    };
  }

  static task<void> wait() {
    while (!has_come) co_await sleep_for(1ms);
  }

  static inline ibv_context_ops original;
  static inline verbena::clock::time_point last_news;
  static inline verbena::clock::duration quiet_before;
  static inline std::uint64_t polls_before = 0;
  static inline std::atomic<bool> has_come = false;
};

HOSTILE_TEST(Spinning, BeginsAnewAfterACompletionForAnotherLoop) {
  constexpr auto spin = 2 * a_moment;
  rig const bench;
  auto const both = bench.pair();
  auto const target = both.target(1);
  first_arming::watch(*bench.nic->native_handle());
  cq_poller const poller(bench.completions, {.spin = spin});
  co_await sleep_for(spin / 2);
  co_await both.near->write(target->remote(), "x", 1);
  co_await first_arming::wait();
  EXPECT_GE(first_arming::quiet_before, spin);
}

TEST(Spinning, ForLessThanNoTimeIsNone) {
  isolated([] {
    rig const bench;
    first_arming::watch(*bench.nic->native_handle());
    auto const idle = [&]() -> task<void> {
      bench.completions->attach();
      co_await first_arming::wait();
    };
    hostile::run(idle(), {.spin = -1us});
    EXPECT_LT(first_arming::polls_before, 1000U);
  });
}

}  // namespace
}  // namespace hostile
