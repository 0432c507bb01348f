#include <latch>
#include <numeric>
#include <set>

#include "hostile/allocations.h"
#include "hostile/isolated.h"

// What the library promises of deadlines, CQs, closing, loops and forks.
namespace hostile {
namespace {

HOSTILE_TEST(Deadline, GivesAPostedOperationItsGraceAndSparesTheConnection) {
  auto const both = rig().pair({.grace = deadline});
  auto const target = both.target(5);
  soft_control("fault", "hold-completions");
  auto const release = []() -> task<void> {
    co_await sleep_for(a_moment);
    soft_control("clear", "hold-completions");
  };
  auto const [written, released] =
      co_await when_all(with_timeout(1ms, both.near->write(target->remote(), "hello", 5)), release());
  EXPECT_EQ(written, 5U);
  co_await exchange_messages(both);
}

HOSTILE_TEST(Deadline, FailsTheQpOnlyOnceTheGraceIsOver) {
  auto const both = rig().pair({.grace = 30ms});
  auto const began = verbena::clock::now();
  EXPECT_THAT(co_await failure_of(with_timeout(1ms, both.near->send("x", 1))),
              fails_with(std::errc::timed_out, "fails the QP"));
  EXPECT_GE(verbena::clock::now() - began, 31ms);
}

HOSTILE_TEST(Deadline, DoesNotFailABatchOfWritesThatIsSlowerThanTheGrace) {
  auto const both = rig().pair({.grace = 1ms});
  auto const target = both.target(1);
  batch work(both.near);
  for (int count = 0; count < 1000; ++count) work.write(target->remote(), both.buffer(1));
  soft_control("fault", "hold-completions");
  auto const release = []() -> task<void> {
    co_await sleep_for(a_moment);
    soft_control("clear", "hold-completions");
  };
  auto const [why, released] = co_await when_all(failure_of(with_timeout(1ms, work.submit())), release());
  EXPECT_THAT(why, fails_with(std::errc::timed_out, "unharmed"));
  EXPECT_EQ(work.completed(), both.near->capacities().max_send_wr);
  co_await exchange_messages(both);
}

HOSTILE_TEST(Deadline, ThatIsExpectedThrowsNothing) {
  rig const bench;
  auto const both = bench.pair({.send_depth = 1, .grace = 1ms});
  auto const others = bench.pair();
  auto [near, far] = co_await when_all(channel::open(others.near), channel::open(others.far));
  auto door = co_await verbena::listen("127.0.0.1:0");
  auto const shared = std::make_shared<srq>(bench.domain, 1);
  buffer_pool pool(bench.domain, {.cap = 64});
  auto const all_of_it = pool.try_take(64);
  std::vector<std::byte> unregistered(1000);
  auto const expire = [](auto work) -> task<void> {
    auto const ended = co_await as_result(with_timeout(1ms, std::move(work)));
    EXPECT_EQ(ended.error().code(), std::errc::timed_out);
  };
  co_await sleep_for(a_moment);  // The soft librdmacm throws inside, when the listener first reads.
  auto const before = throws();
  co_await expire(sleep_for(1h));
  co_await expire(both.near->receive());
  co_await expire(both.near->recv(unregistered));
  co_await expire(both.near->closed());
  co_await expire(shared->receive());
  co_await expire(near.recv());
  co_await expire(near.send(std::string(100'000, 'x')));
  co_await expire(door.accept());
  co_await expire(pool.take(1));
  co_await expire(when_all(both.near->receive(), when_any(sleep_for(1h))));
  co_await expire(both.near->send(both.buffer(8)));
  EXPECT_EQ(throws(), before);
  EXPECT_THROW(co_await both.near->send("x", 1), error);
  EXPECT_GT(throws(), before);
}

HOSTILE_TEST(Drain, ThatNeverEndsDestroysTheQpAfterASecond) {
  auto const both = rig().pair();
  soft_fault const held("hold-completions");
  auto const close_soon = [&]() -> task<void> {
    co_await sleep_for(1ms);
    co_await both.near->close();
  };
  auto const [received, sent, closed] = co_await when_all(failure_of(both.near->recv(both.buffer(8))),
                                                          failure_of(both.near->send("x", 1)), close_soon());
  EXPECT_EQ(received.cause(), errc::closed);
  EXPECT_TRUE(sent.may_have_taken_effect());
  EXPECT_EQ(both.near->native_handle(), nullptr);
}

HOSTILE_TEST(Cq, IsNeverResizedByOperations) {
  rig const bench(4);
  auto const both = bench.pair();
  auto const size = bench.completions->native_handle()->cqe;
  scope tasks;
  for (int count = 0; count < 1000; ++count) {
    tasks.spawn(both.far->recv(both.target(8)));
    tasks.spawn(both.near->send("x", 1));
  }
  co_await tasks.join();
  EXPECT_EQ(bench.completions->native_handle()->cqe, size);
}

HOSTILE_TEST(Cq, OfAUsersThatCannotGrowRefusesAQpWithTheNumbers, "cq_depth=16") {
  rig const bench;
  auto both = bench.pair();
  EXPECT_THAT([&] { bench.pair(); },
              refuses_with(std::errc::no_space_on_device, "a CQ of 16, which has 0 of its 8"));
  co_await exchange_messages(both);
  co_await when_all(both.near->close(), both.far->close());
  co_await exchange_messages(bench.pair());
}

HOSTILE_TEST(Cq, ByDefaultGetsSiblings, "cq_depth=64") {
  std::vector<ends> all(12);
  std::set<std::shared_ptr<cq>> used;
  for (auto &both : all) used.insert((both = co_await connected()).near->send_cq_ptr());
  EXPECT_THAT(used.size(), testing::AllOf(testing::Gt(1U), testing::Lt(all.size())));
  for (auto const &both : all) co_await exchange_messages(both);
}

HOSTILE_TEST(WriteWithImmediate, BeyondThePortsLimitIsRefused, "message_size=4K") {
  auto const both = rig().pair();
  auto const target = both.target(4097);
  EXPECT_THAT(co_await failure_of(both.near->write_with_imm(target->remote(), both.buffer(4097), 1)),
              fails_with(errc::too_long, "at most 4096"));
  co_await exchange_messages(both);
}

HOSTILE_TEST(Batch, MovesAHundredThousandPagesInOneAwaitWithNoAllocationForEach) {
  constexpr std::size_t count = 100'000;
  auto const both = rig().pair();
  auto const source = both.buffer(count * 4);
  auto const target = both.target(count * 4);
  std::vector<std::uint32_t> from(count);
  std::iota(from.begin(), from.end(), 0);
  std::ranges::copy(from, source->as<std::uint32_t>().begin());
  auto to = from;
  std::ranges::shuffle(from, std::mt19937(1));
  std::ranges::shuffle(to, std::mt19937(2));
  auto const before = allocations();
  batch work(both.near);
  work.write_pages(target->remote(), to, source, from, 4);
  co_await work.submit();
  EXPECT_LT(allocations() - before, 100U);
  EXPECT_EQ(work.completed(), count);
  EXPECT_TRUE(
      std::ranges::equal(to, from, {}, [&](auto index) { return target->as<std::uint32_t>()[index]; }));
}

task<void> never_resume() {
  static_cast<void>(co_await as_result(sleep_for(1h)));
  ADD_FAILURE() << "a task ran while its scope was being destroyed";
}

// Each of two loops destroys a frame that waits for something of the other's, at the same moment.
template <class Wait>
void destroy_crosswise(Wait wait_on) {
  std::array<loop_thread, 2> threads;
  std::array<ends, 2> links;
  std::latch together(2);
  auto const side = [&](std::size_t own) -> task<void> {
    scope dropped;
    dropped.spawn(never_resume());
    dropped.spawn(wait_on(threads[1 - own].loop(), links[1 - own].near));
    co_await sleep_for(a_moment);
    together.arrive_and_wait();
  };
  auto const both = [&]() -> task<void> {
    for (std::size_t own : {0U, 1U}) links[own] = co_await run_on(threads[own].loop(), connected());
    co_await when_all(run_on(threads[0].loop(), side(0)), run_on(threads[1].loop(), side(1)));
  };
  run(both());
}

TEST(TwoLoops, DoNotDeadlockOnEachOthersOperations) {
  isolated([] {
    destroy_crosswise([](loop & /*other*/, std::shared_ptr<qp> const &link) {
      return link->recv(link->pd_ptr()->allocate(8));
    });
  });
}

TEST(TwoLoops, DoNotDeadlockOnEachOthersTasks) {
  isolated([] {
    destroy_crosswise(
        [](loop &other, std::shared_ptr<qp> const & /*link*/) { return run_on(other, sleep_for(1h)); });
  });
}

task<void> expect_refusals(ends both, channel &line) {
  std::string const bytes(3000, 'c');
  auto const forked = fails_with(std::errc::operation_not_permitted, "fork");
  EXPECT_THAT(co_await failure_of(both.near->send(bytes)), forked);
  EXPECT_THAT(co_await failure_of(both.near->send(local_slice(nullptr, 1, 0))), forked);
  EXPECT_THAT(co_await failure_of(both.far->receive()), forked);
  EXPECT_THAT(co_await failure_of(line.send("child")), forked);
  EXPECT_THAT(co_await failure_of(line.recv()), forked);
  ibv_wc ignored{};
  EXPECT_THAT([&] { both.near->send_cq_ptr()->poll(ignored); },
              refuses_with(std::errc::operation_not_permitted, "fork"));
}

HOSTILE_TEST(ForkedChild, IsRefusedBeforeItTouchesItsParentsPendingMessage) {
  rig const bench;
  auto const both = bench.pair();
  auto const others = bench.pair();
  auto [near, far] = co_await when_all(channel::open(others.near), channel::open(others.far));
  co_await exchange_messages(both, 3000);
  child forked([&, &line = near](support::line &parent) {
    parent.wait();
    run(expect_refusals(both, line));
  });
  scope tasks;
  tasks.spawn(both.near->send(std::string(3000, 'p')));
  co_await sleep_for(1ms);
  forked.signal();
  EXPECT_TRUE(forked.passed());
  EXPECT_EQ((co_await both.far->receive()).text(), std::string(3000, 'p'));
  co_await tasks.join();
  co_await near.send("parent");
  EXPECT_EQ((co_await far.recv())->text(), "parent");
}

}  // namespace
}  // namespace hostile
