#include "support/by_hand.h"

namespace {

using namespace std::chrono_literals;
using support::failure_of;
using verbena::errc;
using verbena::task;
using verbena::when_all;

// Two connections whose far ends share an SRQ.
struct shared_ends {
  std::shared_ptr<verbena::srq> shared;
  support::ends one;
  support::ends two;
};

task<shared_ends> on_one_srq(verbena::srq_options options = verbena::srq_options()) {
  shared_ends made;
  made.shared = std::make_shared<verbena::srq>(support::new_domain(), options);
  verbena::connection_options server;
  server.srq = made.shared;
  made.one = co_await support::connected(verbena::connection_options(), server);
  made.two = co_await support::connected(verbena::connection_options(), server);
  co_return made;
}

}  // namespace

TASK_TEST_NEEDING(srqs, Srq, GivesEachMessageWithItsQpAndRefillsItself) {
  verbena::srq_options tiny;
  tiny.depth = 1;
  auto const all = co_await on_one_srq(tiny);
  for (int round = 0; round < 20; ++round) {
    auto const &ends = round % 3 == 0 ? all.one : all.two;
    auto const text = std::to_string(round);
    auto const [arrived, sent] =
        co_await when_all(all.shared->receive(), ends.near->send(text.data(), text.size()));
    EXPECT_EQ(arrived.text(), text);
    EXPECT_EQ(arrived.qp_ptr(), ends.far);
  }
}

TASK_TEST_NEEDING(srqs, Srq, AReceiveOnAQpGivesOnlyThatPeersMessages) {
  auto const all = co_await on_one_srq();
  char byte = 0;
  auto const send_both = [&]() -> task<void> {
    for (char const *text : {"2", "3"}) co_await all.two.near->send(text, 1);
    co_await all.one.near->send("1", 1);
  };
  co_await when_all(all.one.far->recv(&byte, 1), send_both());
  EXPECT_EQ(byte, '1');
  EXPECT_EQ((co_await all.two.far->receive()).text(), "2");
  EXPECT_EQ((co_await all.shared->receive()).text(), "3");
  EXPECT_EQ(all.two.far->stats().recv_queue.operations, 2U);
}

TASK_TEST_NEEDING(srqs, Srq, AReceiveOnAQpEndsWithThatQp) {
  auto const all = co_await on_one_srq();
  char byte = 0;
  auto const ended = co_await when_all(failure_of(all.one.far->recv(&byte, 1)), all.one.near->close());
  EXPECT_EQ(std::get<0>(ended).cause(), errc::peer_closed);
}

TASK_TEST_NEEDING(srqs, Srq, StopsRefillingWhileTheProgramHoldsItsLimit) {
  auto const all = co_await on_one_srq({.depth = 1, .message_size = 64, .held_limit = 4 * 64});
  auto const flood = [&]() -> task<void> {
    for (int count = 0; count < 6; ++count) co_await all.one.near->send("x", 1);
  };
  verbena::scope sender;
  sender.spawn(flood());
  std::vector<verbena::message> held;
  while (held.size() < 4) held.push_back(co_await all.shared->receive());
  EXPECT_THAT(co_await failure_of(verbena::with_timeout(support::a_moment, all.shared->receive())),
              support::fails_with(std::errc::timed_out, "held_limit"));
  EXPECT_FALSE(sender.empty());
  std::jthread([dropped = std::move(held)] {}).join();
  co_await when_all(all.shared->receive(), all.shared->receive(), sender.join());
}

TASK_TEST_NEEDING(srqs, Srq, AShortMessageDoesNotHoldABufferThatWasPostedForALongOne) {
  auto const all = co_await on_one_srq({.depth = 1, .message_size = 64, .held_limit = 4096});
  std::vector<char> roomy(4096);
  auto const send_both = [&]() -> task<void> {
    co_await all.two.near->send("2", 1);
    co_await all.one.near->send("1", 1);
  };
  co_await when_all(all.one.far->recv(roomy), send_both());
  EXPECT_EQ(roomy[0], '1');
  EXPECT_EQ((co_await all.two.far->receive()).text(), "2");
}

TASK_TEST_NEEDING(srqs, Srq, ACancelledReceiveLosesNothingAndFailsNoQp) {
  auto const all = co_await on_one_srq();
  char abandoned = 0;
  char byte = 0;
  EXPECT_FALSE((co_await failure_of(verbena::with_timeout(2ms, all.one.far->recv(&abandoned, 1))))
                   .may_have_taken_effect());
  co_await all.one.near->send("x", 1);
  co_await all.one.far->recv(&byte, 1);
  EXPECT_EQ(byte, 'x');
  EXPECT_EQ(abandoned, 0);
}

TASK_TEST_NEEDING(srqs, Srq, AReceiveThatIsTooShortIsNamedAndTouchesNothing) {
  auto const all = co_await on_one_srq();
  std::array<char, 8> sink{};
  auto const [failure, sent] =
      co_await when_all(failure_of(all.one.far->recv(sink.data(), 2)), all.one.near->send("abc", 3));
  EXPECT_THAT(failure, support::fails_with(errc::too_long, "too short"));
  EXPECT_THAT(sink, testing::Each(0));
}

TASK_TEST_NEEDING(srqs, Srq, AnOversizedMessageFailsOnlyItsOwnQp) {
  support::expected_mistake const short_receive("short-receive");
  verbena::srq_options small;
  small.message_size = 64;
  auto const all = co_await on_one_srq(small);
  auto const bytes = support::noise(65, 1);
  auto const send_both = [&]() -> task<void> {
    co_await failure_of(all.one.near->send(bytes.data(), bytes.size()));
    co_await all.two.near->send("fits", 4);
  };
  auto const [arrived, sent] = co_await when_all(all.shared->receive(), send_both());
  EXPECT_EQ(arrived.text(), "fits");
  co_await all.one.far->closed();
}

TASK_TEST_NEEDING(srqs, Srq, OfAnotherDeviceObjectIsRefused) {
  support::by_hand const ends;
  auto const foreign = std::make_shared<verbena::srq>(support::new_domain(), 1);
  EXPECT_THAT([&] { verbena::qp(ends.domain, ends.near_cq, foreign); },
              support::refuses_with(std::errc::invalid_argument, "same device object"));
  co_return;
}

TASK_TEST_NEEDING(srqs, Srq, TakesRawReceivesAndReportsItsLimit) {
  auto const all = co_await on_one_srq();
  verbena::device_events events(all.shared->pd_ptr()->device_ptr());
  auto const sink = all.shared->pd_ptr()->allocate(8);
  auto entry = support::entry_for(sink->slice());
  ibv_recv_wr const request{.wr_id = 11, .sg_list = &entry, .num_sge = 1};
  ibv_recv_wr *bad = nullptr;
  all.one.far->post_recv(request, bad);
  all.shared->set_limit(1);
  co_await all.two.near->send("x", 1);
  auto const completion = support::next_completion(*all.two.far->recv_cq_ptr());
  EXPECT_EQ(completion.wr_id, 11);
  EXPECT_EQ(completion.qp_num, all.two.far->qp_num());
  auto const event = co_await events.next();
  EXPECT_EQ(event.type, IBV_EVENT_SRQ_LIMIT_REACHED);
  EXPECT_EQ(event.subject, all.shared->native_handle());
}
