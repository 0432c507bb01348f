#include "fixture.h"
#include "support/soft_device.h"

// On a loop that has one CQ and nothing else to do, a channel's operations take the data path's short cut.
namespace channels {
namespace {

constexpr unsigned rounds = 70;

task<void> converse(channel &end, bool begins, unsigned burst) {
  for (unsigned first = 0; first < rounds; first += burst) {
    if (begins) co_await send_stream(end, burst, first);
    for (auto number = first; number < first + burst; ++number)
      co_await expect_noise(end, size_in_stream(number), number);
    if (!begins) co_await send_stream(end, burst, first);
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
  auto const ends = co_await connected_on(shared);
  co_return co_await opened_on(ends, options, options);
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

TASK_TEST(SoftInPlace, ASendDoesNotWaitForItsCompletion) {
  static ibv_context_ops original;
  static int polls = 0;
  auto ends = co_await opened_on_one_cq({});
  auto &table = ends.near.qp_ptr()->pd_ptr()->device_ptr()->native_handle()->ops;
  auto const answer = [&]() -> task<void> {
    co_await ends.far.recv();
    support::soft_fault const as_on_a_nic("hold-completions");
    original = table;
    table.poll_cq = [](ibv_cq *from, int most, ibv_wc *into) {
      return ++polls, original.poll_cq(from, most, into);
    };
    co_await ends.far.send("pong");
    table = original;
  };
  for (unsigned number = 0; number < rounds; ++number) {
    co_await when_all(answer(), ends.near.send("ping"));
    EXPECT_EQ(co_await next_text(ends.near), "pong");
  }
  EXPECT_THAT(polls, testing::AllOf(testing::Gt(0), testing::Le(rounds)));
}

task<void> carry_for_ever(pair &ends) {
  while (true) {
    co_await ends.near.send("x");
    co_await ends.far.recv();
  }
}

TASK_TEST(SoftInPlace, EndlessMessagesLetADeadlinePass) {
  auto ends = co_await opened_on_one_cq({});
  EXPECT_EQ(co_await code_of(with_timeout(a_moment, carry_for_ever(ends))), timed_out);
}

}  // namespace
}  // namespace channels
