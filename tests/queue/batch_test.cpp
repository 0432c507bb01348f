#include <latch>
#include <numeric>

#include "support/library.h"

namespace batch_test {

using namespace std::chrono_literals;
using namespace support;
using namespace verbena;

std::vector<std::uint32_t> shuffled(std::size_t count, unsigned seed) {
  std::vector<std::uint32_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::shuffle(indices, std::mt19937(seed));
  return indices;
}

TASK_TEST_NEEDING(atomics, Batch, DoesEveryKindInOrderAndCanBeSubmittedAgain) {
  auto const both = co_await connected();
  auto const mine = both.buffer(64);
  auto const theirs = both.target(64);
  auto const words = mine->as<std::uint64_t>();
  batch work(both.near);
  work.write(theirs->remote(), mine->slice(0, 8));
  work.fetch_and_add(theirs->remote(), mine->slice(8, 8), 1);
  work.fence();
  work.read(theirs->remote(), mine->slice(16, 8));
  work.compare_and_swap(theirs->remote().slice(8), mine->slice(24, 8), 0, 9);
  work.fence();
  work.send(mine->slice(16, 8));
  work.send_with_imm(mine->slice(0, 0), 5);
  work.write_with_imm(theirs->remote().slice(16), mine->slice(0, 8), 6);
  for (std::uint64_t const round : {10U, 20U, 30U}) {
    words[0] = round;
    auto const [first, second, third, done] =
        co_await when_all(both.far->receive(), both.far->receive(), both.far->receive(), work.submit());
    EXPECT_EQ(words[1], round);
    EXPECT_EQ(words[2], round + 1);
    EXPECT_TRUE(std::ranges::equal(first.bytes(), mine->slice(16, 8).bytes()));
    EXPECT_EQ(second.immediate(), 5U);
    EXPECT_EQ(third.immediate(), 6U);
    EXPECT_THAT(theirs->as<std::uint64_t>().first(3), testing::ElementsAre(round + 1, 9, round));
    EXPECT_EQ(work.completed(), 7U);
  }
}

TASK_TEST(Batch, MovesPagesThatAreScatteredOnBothSidesAndBack) {
  constexpr std::size_t count = 700;
  constexpr std::size_t page = 96;
  auto const both = co_await connected();
  auto const source = both.buffer(count * page);
  auto const copy = both.buffer(count * page);
  auto const theirs = both.target(count * page);
  fill(source->bytes(), 1);
  auto const from = shuffled(count, 1);
  auto const to = shuffled(count, 2);
  batch work(both.near);
  work.write_pages(theirs->remote(), to, source, from, page);
  work.read_pages(theirs->remote(), to, copy, from, page);
  co_await work.submit();
  EXPECT_EQ(work.completed(), 2 * count);
  EXPECT_TRUE(holds(copy->bytes(), 1));
  EXPECT_TRUE(std::ranges::equal(theirs->slice(to[3] * page, page).bytes(),
                                 source->slice(from[3] * page, page).bytes()));
}

TASK_TEST(Batch, MergesNeighboursAndStillCountsEachPage) {
  auto const both = co_await connected({.qp = {.keep_alive = 0ms}});
  auto const mine = both.buffer(80);
  auto const theirs = both.target(80);
  fill(mine->bytes(), 1);
  std::array<std::uint32_t, 5> const from{0, 1, 2, 3, 4};
  std::array<std::uint32_t, 5> const to{4, 5, 6, 0, 1};
  batch work(both.near);
  work.write_pages(theirs->remote(), to, mine, from, 8);
  co_await work.submit();
  EXPECT_EQ(work.size(), 5U);
  EXPECT_EQ(both.near->stats().send_queue.operations, 2U);
  EXPECT_TRUE(std::ranges::equal(theirs->bytes().first(16), mine->slice(24, 16).bytes()));
}

TASK_TEST(Batch, ChecksBoundsAsItIsBuiltAndStaysAsItWas) {
  auto const both = co_await connected();
  auto const mine = both.buffer(64);
  auto const theirs = both.target(32);
  std::array<std::uint32_t, 2> const low{0, 1};
  std::array<std::uint32_t, 2> const high{0, 4};
  batch work(both.near);
  EXPECT_THAT([&] { work.write(theirs->remote(), mine); }, refuses_with(errc::out_of_bounds, "32 bytes"));
  EXPECT_THAT([&] { work.write_pages(theirs->remote(), high, mine, low, 8); },
              refuses_with(errc::out_of_bounds, "page 4"));
  EXPECT_THAT([&] { work.read_pages(theirs->remote(), low, mine, high, 16); },
              refuses_with(errc::out_of_bounds, "local"));
  EXPECT_THAT([&] { work.write_pages(theirs->remote(), low, mine, std::span(low).first(1), 8); },
              refuses_with(std::errc::invalid_argument, "as many"));
  EXPECT_THAT([&] { work.fetch_and_add(theirs->remote().slice(1), mine, 1); },
              refuses_with(errc::misaligned, "multiple of 8"));
  EXPECT_EQ(work.size(), 0U);
  co_await work.submit();
}

TASK_TEST(Batch, ThatIsLongLetsAnotherTasksOperationThrough) {
  constexpr std::size_t count = 2000;
  auto const both = co_await connected();
  auto const mine = both.buffer(count);
  auto const theirs = both.target(count);
  std::ranges::fill(mine->bytes(), std::byte{1});
  batch work(both.near);
  work.write_pages(theirs->remote(), shuffled(count, 1), mine, shuffled(count, 2), 1);
  auto const seen = both.buffer(count);
  support::expected_mistake const racing("missing-fence");
  co_await when_all(work.submit(), both.near->read(theirs->remote(), seen));
  EXPECT_LT(std::ranges::count(seen->bytes(), std::byte{1}), count / 2);
  EXPECT_EQ(std::ranges::count(theirs->bytes(), std::byte{1}), count);
}

TASK_TEST(Batch, ThatIsCancelledKeepsItsQpAndSaysHowFarItCame) {
  constexpr std::size_t count = 2000;
  auto const both = co_await connected();
  auto const mine = both.buffer(count);
  auto const theirs = both.target(count);
  std::ranges::fill(mine->bytes(), std::byte{1});
  auto const to = shuffled(count, 1);
  batch work(both.near);
  work.write_pages(theirs->remote(), to, mine, shuffled(count, 2), 1);
  // It ends behind the batch's first part, and before the rest.
  auto const first =
      co_await when_any(as_result(work.submit()), both.near->write(theirs->remote(), mine->slice(0, 0)));
  auto const &why = std::get<0>(first.values)->error();
  EXPECT_THAT(why, fails_with(std::errc::operation_canceled, "unharmed"));
  EXPECT_TRUE(why.may_have_taken_effect());
  EXPECT_THAT(work.completed(), testing::AllOf(testing::Gt(0U), testing::Lt(count)));
  for (std::size_t index = 0; index < count; ++index)
    EXPECT_EQ(theirs->bytes()[to[index]] == std::byte{1}, index < work.completed()) << index;
  co_await work.submit();
  EXPECT_EQ(std::ranges::count(theirs->bytes(), std::byte{1}), count);
}

TASK_TEST(Batch, WhoseSendFindsNoReceiveStillEndsAfterItsDeadline) {
  auto const both = co_await connected({.qp = {.grace = 5ms}});
  batch work(both.near);
  work.send(both.buffer(1));
  EXPECT_THAT(co_await failure_of(with_timeout(2ms, work.submit())),
              fails_with(std::errc::timed_out, "fails the QP"));
}

TASK_TEST(Batch, CannotBeChangedWhileItIsSubmittedAndSurvivesADestroyedFrame) {
  auto const both = co_await connected({.qp = {.grace = 5ms}});
  batch work(both.near);
  for (int count = 0; count < 300; ++count) work.send(both.buffer(1));
  {
    scope dropped;
    dropped.spawn(work.submit());
    co_await sleep_for(2ms);
    EXPECT_THAT([&] { work.clear(); }, refuses_with(std::errc::device_or_resource_busy, "submit"));
    EXPECT_EQ((co_await failure_of(work.submit())).code(), std::errc::device_or_resource_busy);
  }
  EXPECT_EQ(work.completed(), 0U);
  EXPECT_EQ((co_await failure_of(work.submit())).cause(), std::errc::operation_canceled);
}

TASK_TEST(Batch, ThatFailsInItsMiddleCountsWhatCameBefore) {
  expected_mistake const on_purpose("wrong-access");
  auto const both = co_await connected();
  auto const mine = both.buffer(1);
  auto const open = both.target(1);
  auto const shut = both.target(1, access::remote_read);
  batch work(both.near);
  for (int count = 0; count < 6; ++count) work.write((count == 3 ? shut : open)->remote(), mine);
  auto const why = co_await failure_of(work.submit());
  EXPECT_THAT(why, fails_with(completion_code(IBV_WC_REM_ACCESS_ERR), "after 3 of its 6"));
  EXPECT_EQ(work.completed(), 3U);
}

TASK_TEST(Batch, WorksFromAnotherLoop) {
  auto const both = co_await connected();
  auto const mine = both.buffer(600);
  auto const theirs = both.target(600);
  fill(mine->bytes(), 1);
  auto const pages = shuffled(600, 1);
  batch work(both.near);
  work.write_pages(theirs->remote(), pages, mine, pages, 1);
  loop_thread other;
  co_await run_on(other.loop(), work.submit());
  EXPECT_TRUE(holds(theirs->bytes(), 1));
}

TASK_TEST(Batch, CannotBeChangedWhileItIsOnItsWayToAnotherLoop) {
  auto const both = co_await connected();
  auto const theirs = both.target(1);
  batch work(both.near);
  work.write(theirs->remote(), both.buffer(1));
  std::latch tried(1);
  auto const meddle = [&]() -> task<void> {
    EXPECT_THAT([&] { work.clear(); }, refuses_with(std::errc::device_or_resource_busy, "submit"));
    co_return tried.count_down();
  };
  auto const hold_this_loop = [&]() -> task<void> { co_return tried.wait(); };
  loop_thread other;
  co_await when_all(run_on(other.loop(), when_all(work.submit(), meddle())), hold_this_loop());
  EXPECT_EQ(work.completed(), 1U);
}

TASK_TEST(Batch, ThatOutranOneDeadlineStillMeetsTheNext) {
  auto const both = co_await connected({.qp = {.grace = 200ms}});
  batch work(both.near);
  work.send(both.buffer(1));
  auto const receive_late = [&]() -> task<void> {
    co_await sleep_for(10ms);
    co_await both.far->recv(both.target(1));
  };
  co_await when_all(with_timeout(1ms, work.submit()), receive_late());
  EXPECT_EQ((co_await failure_of(with_timeout(1ms, work.submit()))).code(), std::errc::timed_out);
}

}  // namespace batch_test
