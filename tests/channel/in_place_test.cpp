#include "fixture.h"

// A channel polls from inside its calls, and in a recv only on a loop that has one CQ and nothing else to do.
namespace channels {
namespace {

constexpr unsigned rounds = 70;

// Every seventh is large.
std::size_t length_of(unsigned number) { return number % 7 == 6 ? 500 : number % 65; }

task<void> send_some(channel &from, unsigned first, unsigned count) {
  for (auto number = first; number < first + count; ++number)
    co_await send_noise(from, length_of(number), number);
}

task<void> expect_some(channel &at, unsigned first, unsigned count) {
  for (auto number = first; number < first + count; ++number)
    co_await expect_noise(at, length_of(number), number);
}

task<void> converse(channel &end, bool begins, unsigned burst) {
  for (unsigned first = 0; first < rounds; first += burst) {
    if (begins) co_await send_some(end, first, burst);
    co_await expect_some(end, first, burst);
    if (!begins) co_await send_some(end, first, burst);
  }
  // The loop must turn until the peer has all that it waits for.
  co_await end.close();
}

TEST(InPlace, EndsOnLoopsOfTheirOwnLoseNothingAndMeetNoRnr) {
  for (std::uint32_t const window : {1U, 2U, 16U}) {
    for (unsigned const burst : {1U, 5U, rounds}) {
      auto ends = verbena::run(opened({.small = 64, .window = window}));
      auto const talk = [&](channel &end, bool begins) {
        EXPECT_NO_THROW(verbena::run(with_timeout(support::deadline, converse(end, begins, burst))));
      };
      std::jthread const far([&] { talk(ends.far, false); });
      talk(ends.near, true);
    }
  }
}

task<pair> opened_on_one_cq(channel_options options) {
  auto const shared = std::make_shared<verbena::cq>(std::make_shared<verbena::device>());
  verbena::connection_options const both{.cq = shared, .qp = never_retrying};
  auto const ends = co_await support::connected(both, both);
  auto [near, far] = co_await when_all(channel::open(ends.near, options), channel::open(ends.far, options));
  co_return pair{std::move(near), std::move(far)};
}

TASK_TEST(SoftInPlace, ACallMayComeAcrossAnotherChannelsCompletion) {
  for (std::uint32_t const window : {1U, 2U, 16U}) {
    auto ends = co_await opened_on_one_cq({.window = window});
    for (unsigned number = 0; number < rounds; ++number) {
      co_await ends.near.send("there");
      co_await ends.far.send("back");
      auto &first = number % 2 == 0 ? ends.near : ends.far;
      auto &second = number % 2 == 0 ? ends.far : ends.near;
      EXPECT_EQ(co_await next_text(first), number % 2 == 0 ? "back" : "there");
      EXPECT_EQ(co_await next_text(second), number % 2 == 0 ? "there" : "back");
    }
  }
}

task<void> carry_for_ever(pair &ends) {
  while (true) {
    co_await ends.near.send("x");
    co_await ends.far.recv();
  }
}

TASK_TEST(SoftInPlace, EndlessMessagesLetADeadlinePass) {
  auto ends = co_await opened_on_one_cq({});
  EXPECT_EQ((co_await failure_of(with_timeout(a_moment, carry_for_ever(ends)))).code(), timed_out);
}

}  // namespace
}  // namespace channels
