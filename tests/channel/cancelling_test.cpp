#include "fixture.h"
#include "support/soft_device.h"

namespace channels {
namespace {

TASK_TEST(CancellingRecv, LosesNothingAndTheChannelLives) {
  auto ends = co_await opened();
  std::vector<std::byte> sink(8);
  EXPECT_THAT(co_await failure_of(with_timeout(1ms, ends.far.recv())), fails_with(timed_out, "recv"));
  EXPECT_THAT(co_await failure_of(with_timeout(1ms, ends.far.recv(sink))), fails_with(timed_out, "recv"));
  co_await carry(ends.near, ends.far, 8);
  EXPECT_TRUE(support::is_zero(sink));
}

// Gives the next message if it comes within so many turns of the loop.
task<std::optional<std::vector<std::byte>>> try_to_receive(channel &at, bool into_own_memory,
                                                           unsigned turns) {
  if (into_own_memory) {
    std::vector<std::byte> sink(large);
    auto const length = std::get<0>((co_await verbena::when_any(at.recv(sink), take_turns(turns))).values);
    if (!length) co_return std::nullopt;
    sink.resize(length->value());
    co_return sink;
  }
  auto const next = std::get<0>((co_await verbena::when_any(at.recv(), take_turns(turns))).values);
  if (!next) co_return std::nullopt;
  co_return std::vector(next->value().bytes().begin(), next->value().bytes().end());
}

TASK_TEST(CancellingRecv, AtAnyTurnLosesNothing) {
  auto ends = co_await opened();
  std::minstd_rand random(1);
  for (unsigned number = 0; number < 60; ++number) {
    auto const size = std::array{std::size_t{5}, std::size_t{9000}, large}[number % 3];
    verbena::scope sender;
    sender.spawn(send_noise(ends.near, size, number));
    std::optional<std::vector<std::byte>> bytes;
    while (!bytes) bytes = co_await try_to_receive(ends.far, random() % 2 == 0, random() % 4);
    EXPECT_TRUE(*bytes == noise(size, number)) << number;
    co_await sender.join();
  }
}

// Has the far end learn of a large message.
task<void> offer_large(pair &ends, verbena::scope &sender) {
  sender.spawn(verbena::as_result(send_noise(ends.near, large, 6)));
  EXPECT_EQ(co_await code_of(ends.far.recv(std::span<std::byte>())), errc::too_long);
}

TASK_TEST(SoftCancellingRecv, InTheMiddleOfALargeMessageEndsAtOnce) {
  auto ends = co_await opened();
  verbena::scope sender;
  co_await offer_large(ends, sender);
  {
    support::soft_fault const stalled("hold-completions");
    EXPECT_EQ(co_await code_of(with_timeout(a_moment, ends.far.recv())), timed_out);
  }
  co_await expect_noise(ends.far, large, 6);
  co_await sender.join();
}

TASK_TEST(SoftCancellingRecv, WhileItsOwnMemoryIsFilledGivesTheMessage) {
  auto ends = co_await opened();
  verbena::scope tasks;
  co_await offer_large(ends, tasks);
  auto const stall = []() -> task<void> {
    support::soft_fault const stalled("hold-completions");
    co_await verbena::sleep_for(2 * a_moment);
  };
  std::vector<std::byte> sink(large);
  auto const [stalled, length] = co_await when_all(stall(), with_timeout(a_moment, ends.far.recv(sink)));
  EXPECT_EQ(length, large);
  EXPECT_TRUE(support::holds(sink, 6));
  co_await tasks.join();
}

TASK_TEST(CancellingSend, ThatWaitsForRoomSendsNothingAndTheChannelLives) {
  auto ends = co_await opened();
  co_await fill_window(ends.near);
  for (std::size_t const size : {std::size_t{1}, large}) {
    auto const why = co_await failure_of(with_timeout(a_moment, send_noise(ends.near, size, 0)));
    EXPECT_EQ(why.code(), timed_out);
    EXPECT_FALSE(why.may_have_taken_effect());
  }
  co_await empty_window(ends.far);
  co_await carry(ends.near, ends.far, 3);
}

TASK_TEST(CancellingSend, LetsThoseBehindItGoOn) {
  auto ends = co_await opened();
  co_await fill_window(ends.near);
  verbena::scope behind;
  behind.spawn(ends.near.send("behind"));
  EXPECT_EQ(co_await code_of(with_timeout(a_moment, send_noise(ends.near, large, 0))), timed_out);
  co_await empty_window(ends.far);
  EXPECT_EQ(co_await next_text(ends.far), "behind");
  co_await behind.join();
}

// On a slow machine, checking a message holds the loop up for longer than the default grace.
task<pair> opened_with_long_grace() {
  auto const ends = co_await connected({.rnr_retries = 0, .grace = support::deadline});
  co_return co_await opened_on(ends, {}, {});
}

TASK_TEST(CancellingSend, ThatWasOfferedCostsThatMessageAlone) {
  auto ends = co_await opened_with_long_grace();
  for (unsigned round = 0; round < 20; ++round) {
    auto const why = co_await failure_of(with_timeout(1ms, send_noise(ends.near, large, round)));
    EXPECT_EQ(why.code(), timed_out);
    EXPECT_FALSE(why.may_have_taken_effect()) << why.what();
  }
  co_await carry(ends.near, ends.far, 3);
  co_await carry(ends.near, ends.far, large);
  co_await when_all(ends.near.close(), ends.far.close());
}

TASK_TEST(CancellingSend, AtAnyTurnGivesTheMessageOnceOrNotAtAll) {
  auto ends = co_await opened_with_long_grace();
  for (unsigned turns = 0; turns < 30; ++turns) {
    auto const send_both = [&]() -> task<bool> {
      auto const raced = co_await verbena::when_any(send_noise(ends.near, large, turns), take_turns(turns));
      co_await ends.near.send("next");
      co_return std::get<0>(raced.values).has_value();
    };
    auto const receive = [&]() -> task<bool> {
      std::vector<std::byte> sink(large);
      bool const came = co_await ends.far.recv(sink) == large;
      if (!came) co_return false;
      EXPECT_TRUE(support::holds(sink, turns));
      EXPECT_EQ(co_await next_text(ends.far), "next");
      co_return true;
    };
    auto const [was_sent, came] = co_await when_all(send_both(), receive());
    EXPECT_EQ(was_sent, came) << turns;
  }
}

TEST(CancellingSend, WhileThePeersLoopIsHeldUpPastTheGraceSparesTheConnection) {
  auto ends = verbena::run(opened());
  verbena::loop near;
  verbena::loop far;
  far.run(failure_of(with_timeout(1ms, ends.far.recv())));
  near.spawn(failure_of(with_timeout(200ms, send_noise(ends.near, large, 0))));
  while (far.run(code_of(with_timeout(1ms, ends.far.recv(std::span<std::byte>())))) != errc::too_long)
    near.step();
  // The far end knows of the offer, and does not hear its withdrawal until it is asked for a message.
  near.run(take_turns(1));
  std::jthread const sender([&] { near.run(with_timeout(support::deadline, ends.near.send("next"))); });
  EXPECT_EQ(far.run(with_timeout(support::deadline, next_text(ends.far))), "next");
}

// Destroys its tasks where they stand, after each number of turns.
TASK_TEST(DestroyingTasks, InTheMiddleOfALargeMessageIsSafe) {
  for (unsigned turns = 0; turns < 8; ++turns) {
    auto ends = co_await opened();
    auto const receive = [](channel &at) -> task<void> {
      std::vector<std::byte> sink(large);
      co_await at.recv(sink);
    };
    {
      verbena::scope doomed;
      doomed.spawn(send_noise(ends.near, large, 0));
      doomed.spawn(receive(ends.far));
      co_await take_turns(turns);
    }
    // Whether or not the channel has lived, nothing hangs, and a message that comes is whole.
    auto const [closed, next] =
        co_await when_all(verbena::as_result(ends.near.close()), verbena::as_result(next_text(ends.far)));
    if (auto outcome = next) {
      EXPECT_TRUE(*outcome == "(the end)" ||
                  (outcome->size() == large && support::holds(std::as_bytes(std::span(*outcome)), 0)));
    }
  }
}

}  // namespace
}  // namespace channels
