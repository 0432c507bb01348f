#include "hostile/isolated.h"

namespace hostile {
namespace {

task<void> write_until(bool const &done, ends both, std::shared_ptr<local_mr> target) {
  while (!done) co_await both.near->write(target->remote(), "busy", 4);
}

HOSTILE_TEST(SmallCq, GrowsAsQpsAreMadeOnIt) {
  rig const bench(4);
  std::vector<task<void>> exchanges;
  exchanges.reserve(64);
  for (int count = 0; count < 64; ++count) exchanges.push_back(exchange_messages(bench.pair()));
  co_await when_all(exchanges);
  EXPECT_GE(bench.completions->native_handle()->cqe, 128);
}

HOSTILE_TEST(SmallCq, AtItsLimitLetsSendsPassReceivesThatWait, "cq_depth=512") {
  rig const bench;
  std::vector<ends> all(32);
  scope receivers;
  for (auto &both : all) {
    both = bench.pair();
    for (int count = 0; count < 16; ++count) receivers.spawn(both.far->recv(both.buffer(8)));
  }
  co_await sleep_for(1ms);
  // The last to ask found the spare credits gone.
  for (auto const &both : std::vector(all.rbegin(), all.rend())) {
    for (int count = 0; count < 16; ++count) EXPECT_EQ(co_await both.near->send("hello", 5), 5U);
  }
  co_await receivers.join();
}

HOSTILE_TEST(SmallCq, AtItsLimitIsNotKeptByOneBusyQp, "cq_depth=32") {
  rig const bench;
  auto const busy = bench.pair();
  auto const quiet = bench.pair();
  auto const target = busy.target(8);
  bool done = false;
  scope writers;
  for (int count = 0; count < 16; ++count) writers.spawn(write_until(done, busy, target));
  co_await sleep_for(1ms);
  co_await quiet.near->write(target->remote().slice(4), "calm", 4);
  done = true;
  co_await writers.join();
  EXPECT_EQ(std::string_view(target->as<char>().data(), 8), "busycalm");
}

HOSTILE_TEST(SmallQueue, MakesCallersWaitInOrder, "queue_depth=2") {
  auto const both = rig().pair();
  scope senders;
  for (std::uint32_t number = 0; number < 50; ++number)
    senders.spawn(both.near->send_with_imm(local_slice(), number));
  for (std::uint32_t number = 0; number < 50; ++number) {
    auto const next = co_await both.far->receive();
    EXPECT_EQ(next.immediate(), number);
  }
  co_await senders.join();
}

task<void> answer(std::shared_ptr<qp> end, int count, scope &sends) {
  for (; count != 0; --count) {
    auto const question = co_await end->receive();
    sends.spawn(end->send_with_imm(local_slice(), *question.immediate() + 1));
  }
}

HOSTILE_TEST(SmallQueue, DoesNotOverflowWhenRepliesOvertakeSendCompletions, "queue_depth=2") {
  soft_control("chaos", "7");
  auto const both = rig().pair();
  scope tasks;
  tasks.spawn(answer(both.far, 200, tasks));
  for (std::uint32_t number = 0; number < 200; ++number) {
    tasks.spawn(both.near->send_with_imm(local_slice(), number));
    auto const reply = co_await both.near->receive();
    EXPECT_EQ(reply.immediate(), number + 1);
  }
  co_await tasks.join();
}

HOSTILE_TEST(InlineLimit, OfZeroStillSendsUnregisteredMemory, "inline_size=0") {
  auto const both = co_await connected();
  EXPECT_EQ(both.near->capacities().max_inline_data, 0U);
  co_await exchange_messages(both, 8);
}

HOSTILE_TEST(InlineLimit, BelowTheOptionIsAnErrorThatNamesIt, "inline_size=0") {
  auto const demand = [] { rig().pair({.inline_size = 64}); };
  EXPECT_THAT(demand, refuses_with(std::errc::invalid_argument, "inline_size"));
  co_return;
}

HOSTILE_TEST(EntryLimit, RefusesASendAndSplitsAWrite, "entries=1") {
  auto const both = rig().pair();
  auto const source = both.buffer(64);
  auto const target = both.target(64);
  fill(source->bytes(), 1);
  std::vector const halves{source->slice(0, 32), source->slice(32)};
  auto const refusal = co_await failure_of(both.near->send(halves));
  EXPECT_THAT(refusal, fails_with(errc::too_long, "2 entries"));
  co_await both.near->write(target->remote(), halves);
  EXPECT_TRUE(holds(target->bytes(), 1));
}

HOSTILE_TEST(PinningBudget, GivesTheBytesAskedForAndTheLimit) {
  auto const both = rig().pair();
  soft_pinning_room(256 << 10);
  auto const bytes = noise(1 << 20, 1);
  auto const refusal = co_await failure_of(both.near->send(bytes.data(), bytes.size()));
  EXPECT_THAT(refusal, fails_with(std::errc::not_enough_memory, "1048576 bytes"));
  EXPECT_THAT(refusal.what(), testing::ContainsRegex("locked.memory"));
  co_await exchange_messages(both);
}

HOSTILE_TEST(RegionLimit, RefusesALongerRegionAndStillFillsThePool, "region_size=4K") {
  auto const both = rig().pair();
  auto const too_much = [&] { both.buffer(4097); };
  EXPECT_THAT(too_much, refuses_with(errc::too_long, "at most 4096"));
  co_await exchange_messages(both, 4096);
}

HOSTILE_TEST(MessageLimit, SplitsReadsAndWrites, "message_size=4K", "queue_depth=2") {
  constexpr std::size_t size = 5 * 4096 + 4;
  auto const both = rig().pair();
  auto const source = both.buffer(size);
  auto const target = both.target(size);
  auto const copy = both.buffer(size);
  fill(source->bytes(), 1);
  auto const written = co_await both.near->write(target->remote(), source);
  auto const read = co_await both.near->read(target->remote(), copy);
  EXPECT_EQ(written, size);
  EXPECT_EQ(read, size);
  EXPECT_TRUE(holds(copy->bytes(), 1));
}

HOSTILE_TEST(MessageLimit, RefusesASendAndSparesTheConnection, "message_size=4K") {
  auto const both = rig().pair();
  auto const refusal = co_await failure_of(both.near->send(both.buffer(4097)));
  EXPECT_THAT(refusal, fails_with(errc::too_long, "at most 4096"));
  co_await exchange_messages(both, 4096);
}

}  // namespace
}  // namespace hostile
