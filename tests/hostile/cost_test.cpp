#include "hostile/allocations.h"
#include "hostile/isolated.h"

namespace hostile {
namespace {

HOSTILE_TEST(SteadyState, AllocatesNothingForAnOperation) {
  constexpr int warm_up = 100;
  auto const both = rig().pair();
  auto const buffer = both.buffer(1024);
  auto const target = both.target(1024);
  std::vector<std::byte> unregistered(1024);
  scope first;
  first.spawn(both.far->receive());
  co_await both.near->send(buffer);
  co_await first.join();

  std::size_t before = 0;
  for (int round = 0; round < 10 * warm_up; ++round) {
    if (round == warm_up) before = allocations();
    co_await both.near->write(target->remote(), buffer->slice());
    co_await both.near->write(target->remote(), unregistered.data(), 8);
    co_await both.near->read(target->remote(), unregistered.data(), unregistered.size());
    co_await with_timeout(deadline, both.near->fetch_and_add(target->remote(), buffer, 1));
    co_await both.near->send(buffer);
    co_await both.far->receive();
  }
  EXPECT_GT(before, 0U);
  EXPECT_EQ(allocations(), before);
}

// Counts through a context's table of operations, which is how the data path reaches any provider.
struct call_counts {
  static void install(ibv_context &context) {
    original = context.ops;
    context.ops.post_send = [](ibv_qp *on, ibv_send_wr *chain, ibv_send_wr **bad) {
      ++posts;
      return original.post_send(on, chain, bad);
    };
    context.ops.poll_cq = [](ibv_cq *from, int most, ibv_wc *into) {
      int const taken = original.poll_cq(from, most, into);
      completions += taken;
      return taken;
    };
  }

  static inline ibv_context_ops original;
  static inline int posts = 0;
  static inline int completions = 0;
};

task<void> write_often(qp &through, remote_mr target, local_slice source, int count) {
  for (; count != 0; --count) co_await through.write(target, source);
}

HOSTILE_TEST(SteadyState, SharesAPostAndACompletionAmongSixteenWritesOrMore) {
  constexpr int writers = 64;
  constexpr int writes_each = 100;
  rig const bench;
  auto const both = bench.pair();
  auto const buffer = both.buffer(8);
  auto const target = both.target(8);
  call_counts::install(*bench.nic->native_handle());
  scope tasks;
  for (int count = 0; count < writers; ++count)
    tasks.spawn(write_often(*both.near, target->remote(), buffer->slice(), writes_each));
  co_await tasks.join();
  auto const few = testing::AllOf(testing::Ge(writes_each), testing::Le(writers * writes_each / 16));
  EXPECT_THAT(call_counts::posts, few);
  EXPECT_THAT(call_counts::completions, few);
}

HOSTILE_TEST(Flush, PostsWhatHasBeenStartedBeforeTheTurnEnds) {
  rig const bench;
  auto const both = bench.pair();
  auto const buffer = both.buffer(8);
  auto const target = both.target(8);
  call_counts::install(*bench.nic->native_handle());
  auto const flush = [&]() -> task<void> {
    EXPECT_EQ(call_counts::posts, 0);
    both.near->flush();
    EXPECT_EQ(call_counts::posts, 1);
    co_return;
  };
  co_await yield();
  co_await when_all(both.near->write(target->remote(), buffer), both.near->write(target->remote(), buffer),
                    flush());
  EXPECT_EQ(call_counts::posts, 1);
}

}  // namespace
}  // namespace hostile
