#include "support/library.h"

namespace buffer_test {

using namespace std::chrono_literals;
using namespace support;
using namespace verbena;

template <class Memory, class T>
concept viewable_as = requires(Memory memory) { memory.template as<T>(); };
template <class Operation>
concept solicitable = requires(Operation operation) { std::move(operation).solicited(); };
template <class Operation>
concept returnable = requires(Operation operation) { std::move(operation).returning(remote_grant()); };
template <class Sender, class Buffer>
concept sendable = requires(Sender &sender) { spawn(sender.send(std::declval<Buffer>())); };
template <class Buffer>
concept receivable = requires(qp &receiver) { receiver.recv(std::declval<Buffer>()); };

static_assert(viewable_as<local_slice, int> && viewable_as<local_mr, int> && viewable_as<pooled_buffer, int>);
static_assert(!viewable_as<local_slice, std::string> && !viewable_as<local_mr, std::string> &&
              !viewable_as<pooled_buffer, std::string>);

using a_send = decltype(std::declval<qp &>().send({}));
using a_send_with_imm = decltype(std::declval<qp &>().send_with_imm({}, 0));
using a_write = decltype(std::declval<qp &>().write({}, {}));
using a_write_with_imm = decltype(std::declval<qp &>().write_with_imm({}, {}, 0));
using a_read = decltype(std::declval<qp &>().read({}, {}));
using an_atomic = decltype(std::declval<qp &>().fetch_and_add({}, {}, 0));
static_assert(solicitable<a_send> && solicitable<a_send_with_imm> && solicitable<a_write_with_imm>);
static_assert(!solicitable<a_write> && !solicitable<a_read> && !solicitable<an_atomic>);
static_assert(returnable<a_send> && !returnable<a_send_with_imm> && !returnable<a_write_with_imm> &&
              !returnable<a_write> && !returnable<a_read>);

// A temporary is kept by its send, and one that cannot be kept is refused.
static_assert(
    !std::convertible_to<decltype(std::declval<datagram_qp &>().send({}, local_slice())), qp::transfer>);
static_assert(sendable<qp, pooled_buffer> && sendable<qp, message> && sendable<channel, std::string>);
static_assert(!sendable<qp, pooled_buffer const> && !sendable<qp, message const> &&
              !sendable<qp, local_mr const>);
static_assert(!sendable<channel, pooled_buffer> && !sendable<channel, message>);
static_assert(!sendable<qp, std::vector<std::string> &> && !sendable<qp, char const (&)[4]>);
static_assert(receivable<std::vector<int> &> && !receivable<std::vector<int> const &> &&
              !receivable<std::string_view>);

TASK_TEST(Buffer, AMisalignedViewThrows) {
  auto const memory = new_domain()->allocate(64);
  EXPECT_EQ(memory->slice(4).as<std::uint32_t>().size(), 15U);
  EXPECT_THAT([&] { memory->slice(4).as<std::uint64_t>(); },
              refuses_with(errc::misaligned, "alignment of 8"));
  co_return;
}

TASK_TEST(Buffer, MayBeAContainerASpanARegionOrAMessage) {
  auto const both = co_await connected();
  std::vector<std::uint32_t> const numbers{1, 2, 3};
  std::array<std::uint32_t, 4> sink{};
  auto const [got, sent] = co_await when_all(both.far->recv(sink), both.near->send(numbers));
  EXPECT_EQ(got.first, 12U);
  EXPECT_THAT(sink, testing::ElementsAre(1, 2, 3, 0));

  auto const region = both.near->pd_ptr()->reg_mr(sink.data(), 8);
  auto const [arrived, length] = co_await when_all(both.far->receive(), both.near->send(region));
  sink = {};
  co_await when_all(both.near->recv(std::span(sink).last(2)), both.far->send(arrived));
  EXPECT_THAT(sink, testing::ElementsAre(0, 0, 1, 2));
}

TASK_TEST(Buffer, ThatIsATemporaryIsKeptByASpawnedSend) {
  auto const both = co_await connected();
  buffer_pool pool(both.near->pd_ptr());
  scope tasks;
  for (std::size_t const size : {3U, 3000U}) tasks.spawn(both.near->send(std::string(size, 'x')));
  auto pooled = pool.try_take(2);
  std::ranges::fill(pooled.as<char>(), 'p');
  tasks.spawn(both.near->send(std::move(pooled)));
  [[maybe_unused]] std::string const reused(3000, 'y');
  EXPECT_EQ((co_await both.far->receive()).text(), "xxx");
  EXPECT_EQ((co_await both.far->receive()).text(), std::string(3000, 'x'));
  EXPECT_EQ((co_await both.far->receive()).text(), "pp");
  co_await tasks.join();
}

TASK_TEST(Buffer, ThatIsARegionsPointerLivesUntilItsOperationEnds) {
  auto const both = co_await connected();
  std::array<char, 2000> own{};
  own.fill('o');
  auto allocated = both.buffer(2000);
  std::ranges::fill(allocated->as<char>(), 'a');
  auto registered = std::make_shared<local_mr>(both.near->pd_ptr()->reg_mr(own.data(), own.size()));
  std::weak_ptr const watched = registered;
  scope tasks;
  tasks.spawn(both.near->send(std::exchange(allocated, nullptr)));
  tasks.spawn(both.near->send(std::exchange(registered, nullptr)));
  co_await sleep_for(2ms);
  EXPECT_FALSE(watched.expired());
  EXPECT_EQ((co_await both.far->receive()).text(), std::string(2000, 'a'));
  EXPECT_EQ((co_await both.far->receive()).text(), std::string(2000, 'o'));
  co_await tasks.join();
  EXPECT_TRUE(watched.expired());
}

TASK_TEST(Buffer, ThatIsRegisteredWithNoRightsIsClosedToPeers) {
  expected_mistake const on_purpose("wrong-access");
  auto const both = co_await connected();
  std::uint64_t word = 7;
  auto const region = both.far->pd_ptr()->reg_mr(&word, sizeof word);
  EXPECT_EQ((co_await failure_of(both.near->write(region.remote(), "changed", 8))).code(),
            completion_code(IBV_WC_REM_ACCESS_ERR));
  EXPECT_EQ(word, 7U);
}

TASK_TEST(Buffer, OfManyPiecesIsOneWriteWithImmediate) {
  auto const both = co_await connected();
  auto const source = both.buffer(4000);
  auto const target = both.target(4000);
  fill(source->bytes(), 1);
  std::vector<local_slice> parts;
  for (std::size_t offset = 0; offset < 4000; offset += 400) parts.push_back(source->slice(offset, 400));
  auto const [listed, sent] =
      co_await when_all(both.far->receive(), both.near->write_with_imm(target->remote(), parts, 1));
  EXPECT_EQ(listed.length(), 4000U);
  EXPECT_TRUE(holds(target->bytes(), 1));
  EXPECT_THAT(co_await failure_of(both.near->write_with_imm(
                  target->remote(), layout::list(parts).only_by(layout::way::chain), 1)),
              fails_with(std::errc::not_supported, "one request"));
}

TASK_TEST(Buffer, ThatIsTooShortForACopiedMessageLeavesItForTheNext) {
  auto const both = co_await connected();
  co_await when_all(both.far->receive(), both.near->send("first", 5));
  co_await both.near->send("longer", 6);
  std::array<char, 2> sink{};
  EXPECT_THAT(co_await failure_of(both.far->recv(sink)), fails_with(errc::too_long, "stays"));
  EXPECT_EQ((co_await both.far->receive()).text(), "longer");
}

}  // namespace buffer_test
