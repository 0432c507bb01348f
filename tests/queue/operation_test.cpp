#include <numeric>

#include "support/library.h"

namespace {

using support::connected;
using support::fill;
using support::holds;
using verbena::task;
using verbena::when_all;

// The three forms of a buffer, behind one call.
struct any_memory {
  any_memory(support::ends const & /*ends*/, std::size_t size) : storage(size) {}
  std::span<std::byte> bytes() { return storage; }
  auto pass(auto operation) { return operation(storage.data(), storage.size()); }
  std::vector<std::byte> storage;
};

struct whole_region {
  whole_region(support::ends const &ends, std::size_t size) : region(ends.buffer(size)) {}
  std::span<std::byte> bytes() const { return region->bytes(); }
  auto pass(auto operation) { return operation(region); }
  std::shared_ptr<verbena::local_mr> region;
};

struct part_of_region {
  static constexpr std::size_t margin = 24;
  part_of_region(support::ends const &ends, std::size_t size)
      : region(ends.buffer(size + 2 * margin)), part(region->slice(margin, size)) {}
  ~part_of_region() {
    EXPECT_TRUE(support::is_zero(region->bytes().first(margin)) &&
                support::is_zero(region->bytes().last(margin)));
  }
  std::span<std::byte> bytes() const { return part.bytes(); }
  auto pass(auto operation) { return operation(part); }
  std::shared_ptr<verbena::local_mr> region;
  verbena::local_slice part;
};

// Around each boundary: nothing, a completion's payload, inline, the MTU, and the pool's limit.
constexpr std::array<std::size_t, 9> boundary_sizes{0, 1, 8, 32, 33, 128, 129, 4096, 70'001};

std::size_t longest_message(support::ends const &ends) {
  return ends.near->pd_ptr()->device_ptr()->port_attributes().max_msg_sz;
}

template <class Form>
task<void> sends_arrive() {
  auto const ends = co_await connected();
  for (auto size : boundary_sizes) {
    size = std::min(size, longest_message(ends));
    Form source(ends, size);
    Form sink(ends.reversed(), size + 3);
    fill(source.bytes(), 1);
    auto receive = sink.pass([&](auto... buffer) { return ends.far->recv(buffer...); });
    auto send = source.pass([&](auto... buffer) { return ends.near->send(buffer...); });
    auto const [received, sent] = co_await when_all(std::move(receive), std::move(send));
    EXPECT_EQ(sent, size);
    EXPECT_EQ(received.first, size);
    EXPECT_FALSE(received.second);
    EXPECT_TRUE(holds(sink.bytes().first(size), 1)) << size;
    EXPECT_TRUE(support::is_zero(sink.bytes().last(3)));
  }
}

template <class Form>
task<void> writes_and_reads_move_bytes() {
  auto const ends = co_await connected();
  for (auto const size : boundary_sizes) {
    auto const target = ends.target(size + 16);
    auto const remote = target->remote().slice(8);
    Form source(ends, size);
    Form sink(ends, size);
    fill(source.bytes(), 2);
    EXPECT_EQ(co_await source.pass([&](auto... buffer) { return ends.near->write(remote, buffer...); }),
              size);
    EXPECT_TRUE(holds(target->bytes().subspan(8, size), 2)) << size;
    EXPECT_TRUE(support::is_zero(target->bytes().first(8)) && support::is_zero(target->bytes().last(8)));
    EXPECT_EQ(co_await sink.pass([&](auto... buffer) { return ends.near->read(remote, buffer...); }), size);
    EXPECT_TRUE(holds(sink.bytes(), 2)) << size;
  }
}

template <class Form>
task<void> immediates_travel_unchanged() {
  auto const ends = co_await connected();
  auto const target = ends.target(300);
  Form source(ends, 300);
  Form sink(ends.reversed(), 300);
  fill(source.bytes(), 3);
  auto const receive = [&] { return sink.pass([&](auto... buffer) { return ends.far->recv(buffer...); }); };

  auto write = source.pass(
      [&](auto... buffer) { return ends.near->write_with_imm(target->remote(), buffer..., 0x01020304); });
  auto const [noticed, written] = co_await when_all(receive(), std::move(write));
  EXPECT_EQ(noticed.first, 300);
  EXPECT_EQ(noticed.second, 0x01020304);
  EXPECT_TRUE(holds(target->bytes(), 3));
  EXPECT_TRUE(support::is_zero(sink.bytes()));

  auto send = source.pass([&](auto... buffer) { return ends.near->send_with_imm(buffer..., 0); });
  auto const [received, sent] = co_await when_all(receive(), std::move(send));
  EXPECT_EQ(received.second, 0);
  EXPECT_TRUE(holds(sink.bytes(), 3));
}

template <class Form>
task<void> atomics_give_the_old_value() {
  auto const ends = co_await connected();
  std::shared_ptr<verbena::local_mr> const target = ends.target(16);
  auto const words = target->as<std::uint64_t>();
  auto const remote = target->remote().slice(8);
  words[1] = 40;
  Form old(ends, 8);
  auto const seen = [&] { return *reinterpret_cast<std::uint64_t *>(old.bytes().data()); };

  EXPECT_EQ(co_await old.pass([&](auto... buffer) { return ends.near->fetch_and_add(remote, buffer..., 2); }),
            8);
  EXPECT_EQ(seen(), 40);
  co_await old.pass([&](auto... buffer) { return ends.near->compare_and_swap(remote, buffer..., 41, 7); });
  EXPECT_EQ(seen(), 42);
  EXPECT_EQ(words[1], 42);
  co_await old.pass(
      [&](auto... buffer) { return ends.near->compare_and_swap(remote, buffer..., 42, UINT64_MAX); });
  EXPECT_EQ(words[1], UINT64_MAX);
  EXPECT_EQ(words[0], 0);
}

template <class Form>
class EachForm : public testing::Test {};
using forms = testing::Types<any_memory, whole_region, part_of_region>;
TYPED_TEST_SUITE(EachForm, forms, testing::internal::DefaultNameGenerator);

// `count` slices that cover the region, with a gap of one byte after each.
std::vector<verbena::local_slice> with_gaps(verbena::local_mr const &region, std::size_t count) {
  std::vector<verbena::local_slice> slices(count);
  auto const stride = region.length() / count;
  for (std::size_t index = 0; index < count; ++index)
    slices[index] = region.slice(index * stride, stride - 1);
  return slices;
}

std::vector<std::byte> joined(std::vector<verbena::local_slice> const &slices) {
  std::vector<std::byte> bytes;
  for (auto const &part : slices) bytes.insert(bytes.end(), part.bytes().begin(), part.bytes().end());
  return bytes;
}

}  // namespace

TYPED_TEST(EachForm, SendsArrive) { verbena::run(sends_arrive<TypeParam>()); }
TYPED_TEST(EachForm, WritesAndReadsMoveBytes) { verbena::run(writes_and_reads_move_bytes<TypeParam>()); }
TYPED_TEST(EachForm, ImmediatesTravelUnchanged) { verbena::run(immediates_travel_unchanged<TypeParam>()); }
TYPED_TEST(EachForm, AtomicsGiveTheOldValue) {
  verbena::run(support::needing(support::atomics, atomics_give_the_old_value<TypeParam>()));
}

TASK_TEST(Lists, AreGatheredAndScatteredByASend) {
  auto const ends = co_await connected();
  auto const entries = ends.near->capacities().max_send_sge;
  auto const source = ends.buffer(entries * 200);
  auto const sink = ends.reversed().buffer(entries * 200);
  fill(source->bytes(), 4);
  auto const from = with_gaps(*source, entries);
  auto const into = with_gaps(*sink, entries);
  auto const [received, sent] = co_await when_all(ends.far->recv(into), ends.near->send(from));
  EXPECT_EQ(sent, entries * 199);
  EXPECT_EQ(received.first, sent);
  EXPECT_EQ(joined(into), joined(from));
  EXPECT_EQ(sink->bytes()[199], std::byte{0});
}

TASK_TEST(Lists, OfAnyLengthAreWrittenAndRead) {
  auto const ends = co_await connected();
  for (std::size_t const count : std::array<std::size_t, 3>{2, 4, 300}) {
    auto const source = ends.buffer(count * 50);
    auto const sink = ends.buffer(count * 50);
    auto const target = ends.target(count * 49);
    fill(source->bytes(), 5);
    auto from = with_gaps(*source, count);
    from.insert(from.begin() + 1, verbena::local_slice());
    auto const into = with_gaps(*sink, count);
    EXPECT_EQ(co_await ends.near->write(target->remote(), from), count * 49);
    EXPECT_TRUE(std::ranges::equal(target->bytes(), joined(from)));
    EXPECT_EQ(co_await ends.near->read(target->remote(), into), count * 49);
    EXPECT_EQ(joined(into), joined(from));
  }
}

TASK_TEST(Operations, TakeConstantAndStackMemory) {
  static constexpr std::array<char, 2000> constant{'a', 'b'};
  auto const ends = co_await connected();
  std::array<char, 2000> received{};
  co_await when_all(ends.far->recv(received.data(), received.size()),
                    ends.near->send(constant.data(), constant.size()));
  EXPECT_EQ(received, constant);
}

TASK_TEST(Operations, KeepARegionAliveThatTheCallerDrops) {
  auto const ends = co_await connected();
  auto const target = ends.target(1000);
  auto source = ends.buffer(1000);
  fill(source->bytes(), 6);
  auto write = ends.near->write(target->remote(), std::move(source));
  co_await std::move(write);
  EXPECT_TRUE(holds(target->bytes(), 6));
}

TASK_TEST(Operations, ASendWaitsForItsReceive) {
  auto const ends = co_await connected();
  char byte = 0;
  auto const late = [&]() -> task<void> {
    co_await verbena::sleep_for(support::a_moment);
    co_await ends.far->recv(&byte, 1);
  };
  co_await when_all(ends.near->send("x", 1), late());
  EXPECT_EQ(byte, 'x');
}

TASK_TEST(FullQueues, MakeCallersWaitInOrder) {
  verbena::connection_options shallow;
  shallow.qp.send_depth = 1;
  shallow.qp.recv_depth = 2;
  auto const ends = co_await connected(shallow, shallow);
  std::vector<int> sent(100);
  std::iota(sent.begin(), sent.end(), 0);
  std::vector<int> received(sent.size(), -1);
  verbena::scope tasks;
  for (auto &number : received) tasks.spawn(ends.far->recv(&number, sizeof number));
  for (auto const &number : sent) tasks.spawn(ends.near->send(&number, sizeof number));
  co_await tasks.join();
  EXPECT_EQ(received, sent);
}

TASK_TEST(FullQueues, ACqGrowsToCoverAllThatCouldComplete) {
  auto const opened = std::make_shared<verbena::device>();
  auto const completions = std::make_shared<verbena::cq>(opened, 1);
  verbena::connection_options options;
  options.cq = completions;
  auto const ends = co_await connected(options, options);
  auto const source = ends.target(8 * 500);
  auto const copy = ends.buffer(8 * 500);
  support::fill(source->bytes(), 1);
  verbena::scope tasks;
  for (std::size_t index = 0; index < 500; ++index)
    tasks.spawn(ends.near->read(source->remote().slice(8 * index), copy->slice(8 * index, 8)));
  co_await tasks.join();
  EXPECT_TRUE(support::holds(copy->bytes(), 1));
  EXPECT_GE(completions->native_handle()->cqe, std::min(256, opened->attributes().max_qp_wr));
}

TASK_TEST(Messages, ComeInBuffersOfTheLibrarysAndCanBeSentOn) {
  auto const ends = co_await connected();
  auto const [first, sent] = co_await when_all(ends.far->receive(), ends.near->send_with_imm("hello", 5, 7));
  EXPECT_EQ(first.text(), "hello");
  EXPECT_EQ(first.immediate(), 7);
  auto const [echoed, returned] = co_await when_all(ends.near->receive(), ends.far->send(first.slice()));
  EXPECT_EQ(echoed.text(), "hello");
}

TASK_TEST(Messages, StayInOrderWhenRecvAndReceiveAreMixed) {
  auto const ends = co_await connected();
  char first = 0;
  char third = 0;
  auto const all =
      co_await when_all(ends.far->recv(&first, 1), ends.far->receive(), ends.far->recv(&third, 1),
                        ends.near->send("a", 1), ends.near->send("b", 1), ends.near->send("c", 1));
  EXPECT_EQ(first, 'a');
  EXPECT_EQ(std::get<1>(all).text(), "b");
  EXPECT_EQ(third, 'c');
}
