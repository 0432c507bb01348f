#include <set>

#include "fixture.h"
#include "hostile/allocations.h"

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
  // Both ends take from one pool.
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
