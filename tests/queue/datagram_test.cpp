#include "support/library.h"

namespace {

using namespace std::chrono_literals;
using support::fails_with;
using support::failure_of;
using verbena::datagram_qp;
using verbena::errc;
using verbena::task;

// Each has a CQ of its own, since the smallest holds the receives of only one.
datagram_qp new_datagram_qp(verbena::datagram_options const &options = {}) {
  auto const opened = std::make_shared<verbena::device>();
  return {std::make_shared<verbena::pd>(opened), std::make_shared<verbena::cq>(opened), options};
}

}  // namespace

TASK_TEST(Datagrams, ArriveWithoutTheirRoutingHeaderAndCanBeAnswered) {
  auto server = new_datagram_qp();
  auto one = new_datagram_qp();
  auto two = new_datagram_qp();
  for (std::uint32_t round = 0; round < 150; ++round) {
    auto &client = round % 3 == 0 ? one : two;
    auto const text = std::to_string(round);
    auto const to = client.resolve(server.serialize());
    EXPECT_EQ(co_await client.send_with_imm(to, text.data(), text.size(), round), text.size());
    auto const request = co_await server.receive();
    EXPECT_EQ(request.text(), text);
    EXPECT_EQ(request.immediate(), round);
    EXPECT_EQ(request.sender_qp_num(), client.qp_num());
    auto const back = server.sender_of(request);
    EXPECT_EQ(back.path, server.sender_of(request).path);
    co_await server.send(back, request.slice());
    auto const reply = co_await client.receive();
    EXPECT_EQ(reply.text(), text);
    EXPECT_FALSE(reply.immediate());
  }
}

TASK_TEST(Datagrams, HoldFromNothingToTheMtu) {
  auto sender = new_datagram_qp();
  auto receiver = new_datagram_qp();
  auto const address = receiver.serialize();
  auto const to = sender.resolve(std::as_bytes(std::span(address)));
  auto const source = sender.pd_ptr()->allocate(sender.max_size());
  support::fill(source->bytes(), 1);
  co_await sender.send(to, source);
  auto const full = co_await receiver.receive();
  EXPECT_TRUE(std::ranges::equal(full.bytes(), source->bytes()));

  auto const more = support::noise(sender.max_size() + 1, 1);
  EXPECT_THAT(co_await failure_of(sender.send(to, more.data(), more.size())),
              fails_with(errc::too_long, std::to_string(sender.max_size())));
  co_await sender.send(to, nullptr, 0);
  EXPECT_EQ((co_await receiver.receive()).bytes().size(), 0);
}

TASK_TEST(Datagrams, WithAnotherKeyAreDroppedAndACancelledWaitLosesNothing) {
  auto sender = new_datagram_qp();
  auto receiver = new_datagram_qp({.qkey = 77});
  auto const right = sender.resolve(receiver.serialize());
  auto wrong = right;
  wrong.qkey = 78;
  support::expected_mistake const lost("unreachable-peer");
  co_await sender.send(wrong, "lost", 4);
  EXPECT_EQ((co_await failure_of(verbena::with_timeout(support::a_moment, receiver.receive()))).code(),
            std::errc::timed_out);
  co_await sender.send(right, "kept", 4);
  EXPECT_EQ((co_await receiver.receive()).text(), "kept");
}

TASK_TEST(Datagrams, ABadAddressIsRefused) {
  auto sender = new_datagram_qp();
  auto cut = sender.serialize();
  cut.pop_back();
  EXPECT_THAT([&] { sender.resolve(cut); }, support::refuses_with(errc::bad_address, "not 29"));
  EXPECT_THROW(sender.resolve(std::vector<std::uint8_t>(30, 0xff)), verbena::error);
  verbena::destination const nowhere;
  EXPECT_THAT(co_await failure_of(sender.send(nowhere, "x", 1)),
              fails_with(std::errc::invalid_argument, "null"));
}

TASK_TEST(Datagrams, ClosingEndsAWait) {
  auto receiver = new_datagram_qp();
  auto const close_soon = [&]() -> task<void> {
    co_await verbena::sleep_for(2ms);
    co_await receiver.close();
  };
  auto const [failure, closed] = co_await verbena::when_all(failure_of(receiver.receive()), close_soon());
  EXPECT_EQ(failure.cause(), errc::closed);
  EXPECT_EQ(receiver.native_handle(), nullptr);
}

TASK_TEST(Datagrams, AReceiveThatIsDestroyedWhileItWaitsLosesNothing) {
  auto server = new_datagram_qp();
  {
    auto dropped = server.receive();
    EXPECT_TRUE(dropped.suspend(std::noop_coroutine(), nullptr));
  }
  auto client = new_datagram_qp();
  auto const to = client.resolve(server.serialize());
  co_await client.send(to, "kept", 4);
  EXPECT_EQ((co_await server.receive()).text(), "kept");
}
