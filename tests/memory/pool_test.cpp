#include <thread>

#include "support/library.h"

namespace pool_test {

using namespace support;
using namespace verbena;

static_assert(std::convertible_to<pooled_buffer &, local_slice>);
static_assert(!std::convertible_to<pooled_buffer, local_slice>, "a temporary would dangle");

task<void> take_and_note(buffer_pool &pool, std::size_t size, std::vector<std::size_t> &served) {
  auto const taken = co_await pool.take(size);
  served.push_back(taken.length());
}

TASK_TEST(Pool, BuffersGoStraightIntoOperations) {
  auto const both = co_await connected();
  buffer_pool near(both.near->pd_ptr());
  buffer_pool far(both.far->pd_ptr(), {.rights = access::remote_read});
  auto const out = co_await near.take(1000);
  auto const in = co_await far.take(1000);
  fill(out.bytes(), 1);
  co_await when_all(both.far->recv(in), both.near->send(out));
  EXPECT_TRUE(holds(in.bytes(), 1));

  auto const copy = co_await near.take(1000);
  co_await both.near->read(in.remote(), copy);
  EXPECT_TRUE(holds(copy.bytes(), 1));
  support::expected_mistake const wrong_access("wrong-access");
  auto const refusal = co_await failure_of(both.near->write(in.remote(), copy));
  EXPECT_EQ(refusal.code(), completion_code(IBV_WC_REM_ACCESS_ERR));
}

TEST(Pool, ABufferIsAsLongAsWasAskedUntilItIsMoved) {
  buffer_pool pool(new_domain());
  auto first = pool.try_take(100);
  EXPECT_EQ(first.as<std::uint64_t>().size(), 12);
  EXPECT_EQ(first.slice(90).bytes().data(), first.bytes().data() + 90);
  EXPECT_THROW(first.slice(90, 11), error);
  auto const second = std::exchange(first, {});
  EXPECT_FALSE(first);
  EXPECT_TRUE(first.bytes().empty());
  EXPECT_EQ(second.length(), 100);
  EXPECT_TRUE(pool.try_take(0));
}

TEST(Pool, NeverOverlapsNorPassesItsCapAndCanLendAllOfItAfterwards) {
  for (std::size_t const cap : {100UL, 64 * kib, 150'000UL}) {
    buffer_pool pool(new_domain(), {.cap = cap});
    std::mt19937 random(1);
    std::vector<std::pair<pooled_buffer, std::byte>> live(32);
    for (unsigned round = 0; round < 1000; ++round) {
      auto &[held, mark] = live[random() % live.size()];
      ASSERT_EQ(std::ranges::count(held.bytes(), mark), held.length());
      held = {};
      held = pool.try_take(random() % (1 + (cap >> random() % 10)));
      std::ranges::fill(held.bytes(), mark = static_cast<std::byte>(&mark - &live[0].second + round));
      ASSERT_LE(pool.registered_bytes(), cap);
    }
    live.clear();
    EXPECT_EQ(pool.try_take(cap).length(), cap);
  }
}

TEST(Pool, LendsWhatASmallBufferLeavesIdle) {
  buffer_pool pool(new_domain(), {.cap = 64 * kib});
  std::vector<pooled_buffer> small;
  while (auto next = pool.try_take(64)) small.push_back(std::move(next));
  EXPECT_EQ(small.size(), 1024);
  small.resize(1);
  EXPECT_TRUE(pool.try_take(32 * kib));
}

TEST(Pool, RegistersItsReserveAtTheStart) {
  buffer_pool pool(new_domain(), {.reserve = 192 * kib});
  EXPECT_EQ(pool.registered_bytes(), 192 * kib);
  std::vector<pooled_buffer> taken(48);
  for (auto &each : taken) each = pool.try_take(4 * kib);
  EXPECT_EQ(pool.registered_bytes(), 192 * kib);
}

TEST(Pool, RefusesOptionsThatContradictThemselves) {
  auto const refuses = [](pool_options options, char const *words) {
    EXPECT_THAT([&] { buffer_pool(new_domain(), options); },
                refuses_with(std::errc::invalid_argument, words));
  };
  refuses({.cap = 0}, "cap of 0");
  refuses({.cap = 64, .reserve = 65}, "reserve of 65");
  refuses({.cap = 3 * mib, .pages = huge_pages::require}, "multiple of 2097152");
}

TASK_TEST(Pool, MoreThanTheCapIsAnErrorEvenBehindAQueue) {
  buffer_pool pool(new_domain(), {.cap = 4096});
  auto all = co_await pool.take(4096);
  scope tasks;
  tasks.spawn(pool.take(1));
  co_await sleep_for(a_moment);
  auto const refusal = co_await failure_of(pool.take(4097));
  EXPECT_THAT(refusal, fails_with(errc::too_long, "cap is 4096"));
  EXPECT_THAT([&] { return pool.try_take(SIZE_MAX); }, refuses_with(errc::too_long, "cap is 4096"));
  all = {};
  co_await tasks.join();
}

TASK_TEST(Pool, ServesItsQueueInOrder) {
  buffer_pool pool(new_domain(), {.cap = 4096});
  auto half = co_await pool.take(2048);
  std::vector<std::size_t> const sizes{4096, 1, 3000, 64};
  std::vector<std::size_t> served;
  scope tasks;
  for (auto const size : sizes) tasks.spawn(take_and_note(pool, size, served));
  co_await sleep_for(a_moment);
  EXPECT_TRUE(served.empty());
  EXPECT_FALSE(pool.try_take(1));
  half = {};
  co_await tasks.join();
  EXPECT_EQ(served, sizes);
}

TASK_TEST(Pool, AWaitThatTimesOutLetsTheNextThrough) {
  buffer_pool pool(new_domain(), {.cap = 4096});
  auto const half = co_await pool.take(2048);
  auto const [refusal, next] =
      co_await when_all(failure_of(with_timeout(a_moment, pool.take(4096))), pool.take(2048));
  EXPECT_THAT(refusal, fails_with(std::errc::timed_out, "4096 bytes"));
  EXPECT_EQ(next.length(), 2048);
}

task<void> drop_soon(std::optional<buffer_pool> &pool) {
  co_await sleep_for(a_moment);
  pool.reset();
}

TASK_TEST(Pool, ThatEndsFailsItsQueueAndLeavesItsBuffersValid) {
  auto const both = co_await connected();
  std::optional<buffer_pool> pool(std::in_place, both.near->pd_ptr(), pool_options{.cap = 4096});
  auto const all = co_await pool->take(4096);
  scope tasks;
  tasks.spawn(drop_soon(pool));
  auto const refusal = co_await failure_of(pool->take(1));
  EXPECT_THAT(refusal, fails_with(errc::closed, "destroyed"));
  co_await tasks.join();

  auto const target = both.target(4096);
  fill(all.bytes(), 1);
  co_await both.near->write(target->remote(), all);
  EXPECT_TRUE(holds(target->bytes(), 1));
}

TEST(Pool, ItsLastBufferLetsGoOfTheDeviceOnAnyThread) {
  for (int round = 0; round < 20; ++round) {
    auto domain = new_domain();
    std::weak_ptr const opened = domain->device_ptr();
    auto pool = std::make_unique<buffer_pool>(std::exchange(domain, nullptr));
    std::vector<pooled_buffer> here(200);
    for (auto &each : here) each = pool->try_take(64);
    auto there = pool->try_take(64);
    EXPECT_FALSE(opened.expired());
    {
      std::jthread const closer([&] { pool.reset(); });
      std::jthread const dropper([&] { there = {}; });
      here.clear();
    }
    EXPECT_TRUE(opened.expired());
  }
}

TASK_TEST(Pool, ABufferDroppedOnAnotherThreadComesBack) {
  buffer_pool pool(new_domain(), {.cap = 64});
  for (int round = 0; round < 100; ++round) {
    auto only = co_await pool.take(64);
    std::jthread const dropper([&] { only = {}; });
    auto const again = co_await pool.take(64);
    EXPECT_TRUE(again);
  }
}

task<void> borrow_often(buffer_pool &pool, std::byte mark) {
  for (std::size_t round = 0; round < 2000; ++round) {
    auto const taken = co_await pool.take(std::size_t{64} << round % 3);
    std::ranges::fill(taken.bytes(), mark);
    EXPECT_EQ(std::ranges::count(taken.bytes(), mark), taken.length());
  }
}

TEST(Pool, MayBeSharedBySeveralLoops) {
  buffer_pool pool(new_domain(), {.cap = 256});
  std::vector<std::jthread> threads;
  for (auto const mark : {std::byte{1}, std::byte{2}, std::byte{3}})
    threads.emplace_back([&pool, mark] { run(borrow_often(pool, mark), {.waiting = waiting::sleep}); });
  threads.clear();
  EXPECT_TRUE(pool.try_take(256));
}

TEST(Pool, ServesALongQueueOfCallbacksWithoutALoop) {
  constexpr int count = 50'000;
  buffer_pool pool(new_domain(), {.cap = 64});
  auto only = pool.try_take(64);
  int served = 0;
  for (int each = 0; each < count; ++each)
    start(pool.take(64), [&](auto const &taken) { served += taken ? 1 : 0; });
  EXPECT_EQ(served, 0);
  only = {};
  EXPECT_EQ(served, count);
}

TASK_TEST(Message, OutlivesItsDomainAndEndsOnAnyThread) {
  auto both = co_await connected();
  auto [received, sent] = co_await when_all(both.far->receive(), both.near->send("hello", 5));
  co_await both.far->close();
  both = {};
  std::jthread([kept = std::move(received)] { EXPECT_EQ(kept.text(), "hello"); }).join();
}

}  // namespace pool_test
