#include <set>

#include "fixture.h"
#include "hostile/allocations.h"
#include "support/soft_device.h"

namespace channels {
namespace {

std::vector<std::size_t> sizes_of_every_kind(channel const &on) {
  auto const small = on.limits().small;
  return {0, 1, 32, 33, small - 1, small, small + 1, 65'536, 65'537, 300'001};
}

TASK_TEST(Messages, OfEverySizeArriveWhole) {
  auto ends = co_await opened();
  for (auto const size : sizes_of_every_kind(ends.near)) co_await carry(ends.near, ends.far, size, 1);
}

TASK_TEST(Messages, MoveBetweenRegisteredBuffersAndTouchNothingBeyond) {
  auto ends = co_await opened();
  for (auto const size : sizes_of_every_kind(ends.near)) {
    auto const source = ends.near.qp_ptr()->pd_ptr()->allocate(size);
    auto const sink = ends.far.qp_ptr()->pd_ptr()->allocate(size + 8);
    support::fill(source->bytes(), 2);
    auto const [sent, length] =
        co_await when_all(ends.near.send(source->slice()), ends.far.recv(sink->slice()));
    EXPECT_EQ(length, size);
    EXPECT_TRUE(support::holds(sink->bytes().first(size), 2)) << size;
    EXPECT_TRUE(support::is_zero(sink->bytes().subspan(size))) << size;
  }
}

TASK_TEST(SoftMessages, LandUnderFewKeysEvenIfSomeAreKept) {
  auto ends = co_await opened();
  std::set<std::uint32_t> keys;
  std::optional<channel::message> kept;
  for (unsigned count = 0; count < 100; ++count) {
    co_await ends.near.send("x");
    kept = co_await ends.far.recv();
    keys.insert(kept.value().slice().lkey());
  }
  EXPECT_LE(keys.size(), 2U);
}

TASK_TEST(Messages, LandInUnregisteredMemory) {
  auto ends = co_await opened();
  for (auto const size : sizes_of_every_kind(ends.near)) {
    std::vector<std::byte> sink(size);
    auto const [sent, length] = co_await when_all(send_noise(ends.near, size, 3), ends.far.recv(sink));
    EXPECT_EQ(length, size);
    EXPECT_TRUE(support::holds(sink, 3)) << size;
  }
}

TASK_TEST(Messages, KeepTheOrderInWhichTheirSendsAndReceivesBegan) {
  auto ends = co_await opened();
  verbena::scope tasks;
  for (unsigned number = 0; number < 40; ++number) {
    auto const size = number % 3 == 0 ? 20'000 + number : number;
    tasks.spawn(send_noise(ends.near, size, number));
    tasks.spawn(expect_noise(ends.far, size, number));
  }
  co_await tasks.join();
}

TASK_TEST(Messages, ThatDoNotFitTheBufferStay) {
  auto ends = co_await opened();
  for (std::size_t const size : {std::size_t{100}, large}) {
    verbena::scope sender;
    sender.spawn(send_noise(ends.near, size, 4));
    std::vector<std::byte> sink(size - 1);
    EXPECT_THAT(co_await failure_of(ends.far.recv(sink)), fails_with(errc::too_long, std::to_string(size)));
    EXPECT_TRUE(support::is_zero(sink));
    co_await expect_noise(ends.far, size, 4);
    co_await sender.join();
  }
}

TASK_TEST(Messages, BeyondTheLimitAreRefusedAndTheChannelLives) {
  for (std::size_t const longest : {std::size_t{10}, large}) {
    auto ends = co_await opened({}, {.longest = longest});
    EXPECT_THAT(co_await failure_of(send_noise(ends.near, longest + 1, 0)),
                fails_with(errc::too_long, "channel_options::longest"));
    co_await carry(ends.near, ends.far, longest);
  }
}

TASK_TEST(Messages, ThatAreKeptDoNotHoldUpTheWriterAndOutliveTheChannel) {
  std::vector<channel::message> kept;
  {
    auto ends = co_await opened({.window = 1});
    for (int number = 0; number < 10; ++number) {
      auto const text = std::to_string(number);
      co_await ends.near.send(text);
      kept.push_back((co_await ends.far.recv()).value());
    }
  }
  for (std::size_t number = 0; number < kept.size(); ++number)
    EXPECT_EQ(kept[number].text(), std::to_string(number));
}

TASK_TEST(Messages, LeaveOneSidedOperationsToTheUser) {
  auto ends = co_await opened();
  auto const table = ends.far.qp_ptr()->pd_ptr()->allocate(64, verbena::access::remote_read);
  support::fill(table->bytes(), 5);
  std::vector<std::byte> copy(64);
  co_await when_all(carry(ends.near, ends.far, large),
                    ends.near.qp_ptr()->read(table->remote(), copy.data(), copy.size()));
  EXPECT_TRUE(support::holds(copy, 5));
}

TASK_TEST(Messages, OfAnySizeCanBeSentByBothEndsBeforeEitherReceives) {
  auto ends = co_await opened();
  for (auto const size : sizes_of_every_kind(ends.near)) {
    auto const send_first = [size](channel &end, unsigned seed) -> task<void> {
      co_await send_noise(end, size, seed);
      co_await expect_noise(end, size, 1 - seed);
    };
    co_await when_all(send_first(ends.near, 0), send_first(ends.far, 1));
  }
}

TASK_TEST(Messages, AreGatheredFromSeveralBuffers) {
  auto ends = co_await opened();
  for (auto const size : sizes_of_every_kind(ends.near)) {
    auto const whole = ends.near.qp_ptr()->pd_ptr()->allocate(size + 20);
    support::fill(whole->bytes(), 6);
    auto const bytes = whole->bytes();
    co_await when_all(ends.near.send(bytes.first(16), whole->slice(16, size), "", bytes.last(4)),
                      expect_noise(ends.far, size + 20, 6));
    std::vector<verbena::local_slice> many(20, whole->slice(19));
    for (std::size_t index = 0; index < 19; ++index) many[index] = whole->slice(index, 1);
    co_await when_all(ends.near.send(many), expect_noise(ends.far, size + 20, 6));
  }
}

std::uint64_t sends_of(channel const &end) {
  auto const counts = end.qp_ptr()->stats().send_queue;
  return counts.operations + counts.in_flight;
}

TASK_TEST(Messages, ThatBecomeReadyInOneTurnShareASend) {
  auto ends = co_await opened();
  auto const before = sends_of(ends.near);
  verbena::scope tasks;
  for (unsigned number = 0; number < 64; ++number) tasks.spawn(send_noise(ends.near, 8, number));
  for (unsigned number = 0; number < 64; ++number) co_await expect_noise(ends.far, 8, number);
  co_await tasks.join();
  EXPECT_LE(sends_of(ends.near) - before, 3U);
}

TASK_TEST(Enqueue, StreamsFromOneTaskInFewSendsAndInOrder) {
  constexpr unsigned count = 5000;
  auto ends = co_await opened();
  auto const size_of = [](unsigned number) { return number % 1000 == 999 ? large : number % 17; };
  auto const stream = [&]() -> task<void> {
    for (unsigned number = 0; number < count; ++number)
      co_await ends.near.enqueue(noise(size_of(number), number));
  };
  verbena::scope writer;
  writer.spawn(stream());
  for (unsigned number = 0; number < count; ++number) {
    auto const next = co_await ends.far.recv();
    EXPECT_TRUE(next->length() == size_of(number) && support::holds(next->bytes(), number)) << number;
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(next->bytes().data()) % 64, 0U);
  }
  co_await writer.join();
  EXPECT_LT(sends_of(ends.near), count / 50);
}

std::vector<std::string> texts_in(std::optional<channel::messages> const &taken) {
  static_assert(std::ranges::input_range<channel::messages>);
  std::vector<std::string> texts;
  for (auto const each : taken.value())
    texts.emplace_back(reinterpret_cast<char const *>(each.data()), each.size());
  EXPECT_EQ(texts.size(), taken->size());
  return texts;
}

TASK_TEST(RecvMany, GivesWhatIsLeftOfTheNextFrameAndCountsItAsTaken) {
  using testing::ElementsAre;
  auto ends = co_await opened();
  for (auto const *const text : {"a", "", "bc", ""}) co_await ends.near.enqueue(std::string_view(text));
  EXPECT_EQ(co_await next_text(ends.far), "a");
  EXPECT_THAT(texts_in(co_await ends.far.recv_many()), ElementsAre("", "bc", ""));
  for (auto const size : sizes_of_every_kind(ends.near)) {
    auto const [sent, taken] =
        co_await when_all(ends.near.send(std::string(size, 'x')), ends.far.recv_many());
    EXPECT_TRUE(texts_in(taken) == std::vector{std::string(size, 'x')}) << size;
  }
  co_await ends.far.close();
  EXPECT_FALSE(co_await ends.near.recv_many());
  co_await ends.near.close();
}

TASK_TEST(RecvMany, GivesItsMessagesBackWhenItsCombinatorFails) {
  auto ends = co_await opened();
  for (auto const *const text : {"a", "b", "c"}) co_await ends.near.enqueue(std::string_view(text));
  auto const why =
      co_await failure_of(with_timeout(5 * a_moment, when_all(ends.far.recv_many(), verbena::sleep_for(1h))));
  EXPECT_FALSE(why.may_have_taken_effect());
  EXPECT_EQ(co_await next_text(ends.far), "a");
  EXPECT_THAT(texts_in(co_await ends.far.recv_many()), testing::ElementsAre("b", "c"));
}

TASK_TEST(SoftTrySend, PostsAShortMessageUnlessAFrameIsInFlight) {
  auto ends = co_await opened();
  co_await verbena::sleep_for(a_moment);
  auto const vast = noise(1000, 1);
  EXPECT_FALSE(ends.near.try_send(vast));
  {
    support::soft_fault const as_on_a_nic("hold-completions");
    auto const before = sends_of(ends.near);
    EXPECT_TRUE(ends.near.try_send("12", "34"));
    EXPECT_EQ(sends_of(ends.near), before + 1);
    EXPECT_FALSE(ends.near.try_send("56"));
  }
  EXPECT_EQ(co_await next_text(ends.far), "1234");
  EXPECT_EQ(co_await code_of(with_timeout(a_moment, ends.far.recv())), timed_out);
}

TASK_TEST(TryEnqueue, RefusesWhatWouldHaveToWait) {
  auto ends = co_await opened({.small = 64, .window = 1});
  unsigned taken = 0;
  while (ends.near.try_enqueue("12", "34")) ++taken;
  EXPECT_EQ(taken, 8U);
  for (; taken != 0; --taken) EXPECT_EQ(co_await next_text(ends.far), "1234");
  EXPECT_EQ(co_await code_of(with_timeout(a_moment, ends.far.recv())), timed_out);
}

TASK_TEST(SoftScale, TenThousandLargeMessagesMakeAndDestroyNoVerbsObject) {
  auto ends = co_await opened();
  auto const source = ends.near.qp_ptr()->pd_ptr()->allocate(large);
  auto const sink = ends.far.qp_ptr()->pd_ptr()->allocate(large);
  auto const carry_some = [&](int count) -> task<void> {
    for (; count != 0; --count) {
      co_await when_all(ends.near.send(source->slice()), ends.far.recv(sink->slice()));
      co_await when_all(ends.near.send(source->slice(0, 20'000)), ends.far.recv(sink->slice()));
    }
  };
  co_await carry_some(4);
  auto const made = support::soft_control("count", "made");
  // What the pools no longer use goes within two seconds.
  for (auto const until = verbena::clock::now() + 2500ms; verbena::clock::now() < until;)
    co_await carry_some(100);
  auto const changes = support::soft_object_changes();
  co_await carry_some(10'000);
  EXPECT_EQ(support::soft_control("count", "made"), made);
  EXPECT_EQ(support::soft_object_changes(), changes);
}

TASK_TEST(SoftCost, SmallMessagesAllocateNothing) {
  auto ends = co_await opened();
  std::size_t before = 0;
  for (int round = 0; round < 600; ++round) {
    if (round == 300) before = hostile::allocations();
    co_await ends.near.send("ping");
    auto const ping = co_await ends.far.recv();
    co_await ends.far.send(ping->slice());
    co_await ends.near.recv();
  }
  EXPECT_EQ(hostile::allocations(), before);
}

}  // namespace
}  // namespace channels
