// The peer here is a bare QP, which speaks the documented format byte by byte, or lies in it.
#include <fmt/format.h>

#include <cstring>

#include "fixture.h"

namespace channels {
namespace {

// A frame in hexadecimal: the immediate's four bytes, and then the body. Spaces mean nothing.
constexpr std::string_view honest_hello = "01000000 56524243 0003 0001 00000040 00000000000186a0";
constexpr channel_options as_in_that_hello{.longest = 100'000, .small = 64, .window = 1};

std::string compact(std::string_view frame) {
  std::string digits(frame);
  std::erase(digits, ' ');
  return digits;
}

std::string hex_of(std::span<std::byte const> bytes) {
  std::string digits;
  for (auto const byte : bytes) digits += fmt::format("{:02x}", static_cast<unsigned>(byte));
  return digits;
}

std::vector<std::uint8_t> from_hex(std::string_view frame) {
  auto const digits = compact(frame);
  std::vector<std::uint8_t> bytes;
  for (std::size_t at = 0; at < digits.size(); at += 2)
    bytes.push_back(static_cast<std::uint8_t>(std::stoi(digits.substr(at, 2), nullptr, 16)));
  return bytes;
}

std::string offer_of(verbena::local_mr const &lent, std::uint32_t key) {
  return fmt::format("05000000 {:016x} {:016x} {:08x}", reinterpret_cast<std::uintptr_t>(lent.addr()),
                     lent.length(), key);
}

task<void> put(verbena::qp &bare, std::string_view frame) {
  auto const bytes = from_hex(frame);
  std::uint32_t immediate = 0;
  std::memcpy(&immediate, bytes.data(), sizeof immediate);
  // A lie fails the connection, which may overtake the acknowledgement.
  static_cast<void>(
      co_await verbena::as_result(bare.send_with_imm(bytes.data() + 4, bytes.size() - 4, immediate)));
}

task<std::string> get(verbena::qp &bare) {
  auto const frame = co_await bare.receive();
  auto const immediate = frame.immediate().value();
  co_return hex_of(std::as_bytes(std::span(&immediate, 1))) + hex_of(frame.bytes());
}

struct mixed_pair {
  channel honest;
  std::shared_ptr<verbena::qp> bare;
};

task<mixed_pair> greeted(channel_options options = as_in_that_hello,
                         task<support::ends> connecting = connected()) {
  auto const ends = co_await std::move(connecting);
  auto [honest, heard, said] =
      co_await when_all(channel::open(ends.near, options), get(*ends.far), put(*ends.far, honest_hello));
  co_return mixed_pair{std::move(honest), ends.far};
}

TASK_TEST(Wire, HoldsTheDocumentedBytes) {
  auto const ends = co_await connected();
  auto &bare = *ends.far;
  auto [honest, hello, said] =
      co_await when_all(channel::open(ends.near, as_in_that_hello), get(bare), put(bare, honest_hello));
  EXPECT_EQ(hello, compact(honest_hello));

  co_await honest.send("hi");
  EXPECT_EQ(co_await get(bare), compact("02000000 6869"));
  co_await put(bare, "02000001 796f");
  EXPECT_EQ(co_await next_text(honest), "yo");
  EXPECT_EQ(co_await get(bare), "06000001");

  auto const lent = bare.pd_ptr()->allocate(100, verbena::access::remote_read);
  support::fill(lent->bytes(), 1);
  auto const offer = offer_of(*lent, lent->rkey());
  co_await when_all(put(bare, offer), expect_noise(honest, 100, 1));
  EXPECT_EQ(co_await get(bare), compact("06000001 00000000 01"));

  co_await honest.enqueue("a");
  co_await honest.enqueue("bc");
  EXPECT_EQ(co_await get(bare), compact("03000000 00000001 61 00000002 6263"));
  co_await put(bare, "03000001 00000000 00000001 64");
  EXPECT_EQ(co_await next_text(honest), "");
  EXPECT_EQ(co_await next_text(honest), "d");
  EXPECT_EQ(co_await get(bare), "06000001");

  auto const [closed, end] = co_await when_all(honest.close(), get(bare));
  EXPECT_EQ(end, compact("09000000 0000000000000004"));
}

task<verbena::remote_mr> get_offer(verbena::qp &bare) {
  auto const frame = co_await get(bare);
  EXPECT_EQ(frame.size(), 48U);
  EXPECT_THAT(frame, testing::StartsWith("05000000"));
  co_return verbena::remote_mr::deserialize(from_hex(frame.substr(8)));
}

TASK_TEST(AGrant, CoversTheMessageAndDiesWithItsAnswer) {
  support::expected_mistake const wrong_key("wrong-key");
  auto [honest, bare] = co_await greeted();
  auto const source = honest.qp_ptr()->pd_ptr()->allocate(1000);
  support::fill(source->bytes(), 2);
  verbena::scope sender;
  sender.spawn(honest.send(source->slice()));
  auto const range = co_await get_offer(*bare);
  std::vector<std::byte> copy(range.length());
  co_await bare->read(range, copy.data(), copy.size());
  EXPECT_TRUE(copy == noise(1000, 2));
  co_await put(*bare, "06000001 00000000 01");
  co_await sender.join();
  EXPECT_EQ(co_await code_of(bare->read(range, copy.data(), copy.size())),
            verbena::completion_code(IBV_WC_REM_ACCESS_ERR));
}

TASK_TEST(AGrant, IsDeadWhenItsCancelledSendResumesThoughThePeerIsSilent) {
  support::expected_mistake const wrong_key("wrong-key");
  auto [honest, bare] = co_await greeted();
  auto const source = noise(1000, 3);
  std::vector<std::byte> copy(1000);
  verbena::remote_mr range;
  std::stop_source stop;
  auto const peek = [&](verbena::qp &told) -> task<void> {
    range = co_await get_offer(told);
    co_await told.read(range, copy.data(), copy.size());
    stop.request_stop();
    EXPECT_EQ(co_await get(told), compact("07000000 0000000000000000"));
  };
  verbena::scope peer;
  peer.spawn(peek(*bare));
  auto sending = failure_of(verbena::with_stop_token(stop.get_token(), honest.send(source)));
  EXPECT_TRUE((co_await std::move(sending)).may_have_taken_effect());
  co_await peer.join();
  EXPECT_TRUE(copy == source);
  // A late answer does no harm.
  co_await put(*bare, "06000001 00000000 00");
  co_await honest.send("on");
  EXPECT_EQ(co_await code_of(bare->read(range, copy.data(), copy.size())),
            verbena::completion_code(IBV_WC_REM_ACCESS_ERR));
}

TASK_TEST(AnOffer, ThatIsWithdrawnIsDroppedAndNeverRead) {
  auto [honest, bare] = co_await greeted();
  co_await put(*bare, "05000000 0000000000001000 0000000000000100 00000001");
  co_await put(*bare, "07000000 0000000000000000");
  EXPECT_EQ(co_await get(*bare), compact("06000001 00000000 00"));
  co_await put(*bare, "02000000 31");
  EXPECT_EQ(co_await next_text(honest), "1");
}

struct lie {
  std::string frame;
  std::string complaint;
};

TASK_TEST(ALiar, InItsHelloIsRefused) {
  std::vector<lie> const lies{
      {"01000000 56524243 0002 0001 00000040 00000000000186a0 ffff", "speaks version 2, and this one 3"},
      {"01000000 56524243 0003 0000 00000040 00000000000186a0", "window of 0"},
      {"01000000 56524243 0003 ffff 00000040 00000000000186a0", "window of 65535"},
      {"01000000 56524243 0003 0001 00000000 00000000000186a0", "messages of 0 bytes"},
      {"01000000 56524243 0003 0001", "has 8 bytes"},
      {"01000000 48545450 0001 0001 00000040 00000000000186a0", "not a channel's hello"},
      {"02000000 56524243 0003 0001 00000040 00000000000186a0", "not a channel's hello"},
      {"01000000", "not a channel's hello"},
  };
  for (auto const &each : lies) {
    auto const ends = co_await connected();
    auto const [why, said] =
        co_await when_all(failure_of(channel::open(ends.near)), put(*ends.far, each.frame));
    EXPECT_THAT(why, fails_with(errc::bad_handshake, each.complaint));
  }
}

std::vector<lie> const lies_in_frames{
    {"00000000", "no known kind"},
    {"0a000000", "no known kind"},
    {"02010000", "no known kind"},
    {std::string(honest_hello), "second hello"},
    {"02000000" + std::string(2 * 65, '0'), "65 bytes in one frame"},
    {"02000001", "returned 1 credits"},
    {"03000000", "no whole message"},
    {"03000000 00000001 61 0000", "last 2 bytes"},
    {"03000000 00000002 61", "no whole message"},
    {"03000000 ffffffff", "no whole message"},
    {"0600ffff", "returned 65535 credits"},
    {"06000000", "returns none"},
    {"05000000 0000", "offer has 2 bytes"},
    {"05000000 0000000000001000 00000000000186a1 00000001", "100001 bytes"},
    {"05000000 0000000000001000 00000000000186a0 00000001 0000000000001000 0000000000000001 00000001",
     "1 to 0"},
    {"05000000 0000000000001000 0000000000000000 00000001", "0 bytes"},
    {"05000000 ffffffffffffffff 0000000000000100 00000001", "no range"},
    {"07000000 00", "a number's 8"},
    {"08000000 00", "has no body"},
    {"09000000 0000000000000001", "took 1 messages, of 0"},
};

TASK_TEST(ALiar, FailsItsOwnChannelAndNoOther) {
  auto bystanders = co_await opened();
  for (auto const &each : lies_in_frames) {
    auto [honest, bare] = co_await greeted({.small = 4096, .window = 1});
    // Its first receives are longer than what was settled, so the device lets a long frame through.
    auto const [why, said] = co_await when_all(failure_of(honest.recv()), put(*bare, each.frame));
    EXPECT_THAT(why, fails_with(errc::peer_violation, each.complaint));
    EXPECT_THAT(co_await failure_of(honest.send("x")), fails_with(errc::peer_violation, each.complaint));
    co_await bare->closed();
  }
  co_await carry(bystanders.near, bystanders.far, large);
}

TASK_TEST(ALiar, WithoutCreditFailsAfterItsHonestMessages) {
  auto [honest, bare] = co_await greeted();
  co_await put(*bare, "02000000 31");
  co_await put(*bare, "02000000 32");
  co_await honest.qp_ptr()->closed();
  EXPECT_EQ(co_await next_text(honest), "1");
  EXPECT_THAT(co_await failure_of(honest.recv()), fails_with(errc::peer_violation, "without credit"));
}

TASK_TEST(ALiar, InItsAnswerFailsTheSend) {
  std::vector<lie> const lies{{"06000001 00000007 01", "not open"},
                              {"06000001 00000000 00", "not withdrawn"},
                              {"06000001 00000000 02", "no answer"}};
  for (auto const &each : lies) {
    auto [honest, bare] = co_await greeted();
    auto const answer = [&](verbena::qp &told) -> task<void> {
      co_await get_offer(told);
      co_await put(told, each.frame);
    };
    auto const [why, said] = co_await when_all(failure_of(send_noise(honest, 1000, 0)), answer(*bare));
    EXPECT_THAT(why, fails_with(errc::peer_violation, each.complaint));
  }
}

TASK_TEST(ALiar, BetweenTheTwoPartsOfAMessageIsRefused) {
  auto [honest, bare] = co_await greeted();
  co_await put(*bare, "04000000 31");
  co_await put(*bare, "08000000");
  EXPECT_THAT(co_await failure_of(honest.recv()), fails_with(errc::peer_violation, "between the parts"));
}

TASK_TEST(ALiar, WithoutAHeaderIsRefused) {
  auto [honest, bare] = co_await greeted();
  auto const [why, sent] =
      co_await when_all(failure_of(honest.recv()), verbena::as_result(bare->send("x", 1)));
  EXPECT_THAT(why, fails_with(errc::peer_violation, "no frame"));
}

TASK_TEST(ALiar, AboutItsMemoryGivesAnErrorAndNoMessage) {
  support::expected_mistake const wrong_access("wrong-access");
  auto [honest, bare] = co_await greeted();
  auto const lent = bare->pd_ptr()->allocate(100);
  auto const offer = offer_of(*lent, lent->lkey());
  auto const [why, said] = co_await when_all(failure_of(honest.recv()), put(*bare, offer));
  EXPECT_THAT(why, fails_with(verbena::completion_code(IBV_WC_REM_ACCESS_ERR), "a recv failed"));
}

}  // namespace
}  // namespace channels
