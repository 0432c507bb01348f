#include <sys/wait.h>

#include "fixture.h"
#include "support/process.h"
#include "support/soft_device.h"

namespace channels {
namespace {

task<void> expect_end(channel &at) { EXPECT_EQ(co_await next_text(at), "(the end)"); }

TASK_TEST(Closing, DeliversWhatWasSentAndThenTheEnd) {
  auto ends = co_await opened();
  verbena::scope writer;
  auto const size_of = [](unsigned number) { return number % 10 == 9 ? large : number; };
  for (unsigned number = 0; number < 40; ++number)
    writer.spawn(send_noise(ends.near, size_of(number), number));
  writer.spawn(ends.near.close());
  for (unsigned number = 0; number < 40; ++number) co_await expect_noise(ends.far, size_of(number), number);
  co_await expect_end(ends.far);
  co_await writer.join();
  co_await ends.far.close();
}

TASK_TEST(Closing, LeavesMessagesToBeReadAfterTheConnectionHasGone) {
  auto ends = co_await opened();
  // The end needs a credit of either kind, and the window may be 1.
  co_await ends.far.send("never read");
  co_await ends.near.send("last words");
  co_await ends.near.close();
  co_await ends.far.qp_ptr()->closed();
  EXPECT_THAT(co_await failure_of(ends.far.send("x")), fails_with(errc::peer_closed, "the peer has closed"));
  EXPECT_EQ(co_await next_text(ends.far), "last words");
  co_await expect_end(ends.far);
  std::vector<std::byte> sink(1);
  EXPECT_EQ(co_await ends.far.recv(sink), std::nullopt);
}

TASK_TEST(Closing, BothEndsWithFullWindowsDoesNotDeadlock) {
  auto ends = co_await opened();
  co_await when_all(fill_window(ends.near), fill_window(ends.far));
  auto const [here, there] = co_await when_all(as_result(ends.near.close()), as_result(ends.far.close()));
  // Each may have heard of the other's end before its own was acknowledged.
  for (auto const &closed : {here, there})
    EXPECT_EQ(closed ? errc::peer_closed : closed.error().code(), errc::peer_closed);
}

TASK_TEST(Closing, BothEndsWithSendsPendingEnds) {
  for (std::size_t const size : {std::size_t{5000}, large}) {
    auto ends = co_await opened();
    std::size_t refused = 0;
    auto const push = [&](channel &from) -> task<void> {
      auto const sent = co_await as_result(send_noise(from, size, 0));
      refused += sent ? 0U : 1U;
    };
    verbena::scope senders;
    for (int count = 0; count < 40; ++count) senders.spawn(when_all(push(ends.near), push(ends.far)));
    co_await verbena::sleep_for(a_moment);
    co_await when_all(as_result(ends.near.close()), as_result(ends.far.close()), senders.join());
    EXPECT_GE(refused, 2 * (40 - ends.near.limits().window));
  }
}

TASK_TEST(ASend, WhoseFrameIsOpenWhenTheQpEndsFails) {
  auto ends = co_await opened();
  co_await ends.near.enqueue("opens a frame");
  auto const close_the_qp = [&]() -> task<void> { co_await ends.near.qp_ptr()->close(); };
  auto const [why, closed] = co_await when_all(failure_of(ends.near.send("x")), close_the_qp());
  EXPECT_EQ(why.code(), errc::closed);
}

TASK_TEST(Closing, DeliversWhatWasEnqueued) {
  auto ends = co_await opened();
  co_await ends.near.enqueue("one");
  co_await ends.near.enqueue("two");
  verbena::scope closer;
  closer.spawn(ends.near.close());
  EXPECT_EQ(co_await next_text(ends.far), "one");
  EXPECT_EQ(co_await next_text(ends.far), "two");
  co_await expect_end(ends.far);
  co_await closer.join();
}

TASK_TEST(Closing, CountsTheMessagesThatThePeerLeftInAFrame) {
  auto ends = co_await opened();
  for (int count = 0; count < 5; ++count) co_await ends.near.enqueue("x");
  co_await ends.far.recv();
  co_await ends.far.close();
  EXPECT_THAT(co_await failure_of(ends.near.close()),
              fails_with(errc::peer_closed, "the last 4 of our messages"));
}

TASK_TEST(Closing, FailsIfThePeerClosedWithoutTakingAMessage) {
  auto ends = co_await opened();
  co_await ends.near.send("taken");
  EXPECT_EQ(co_await next_text(ends.far), "taken");
  co_await ends.near.send("lost");
  co_await ends.far.close();
  auto const why = co_await failure_of(ends.near.close());
  EXPECT_THAT(why, fails_with(errc::peer_closed, "the last 1 of our messages"));
  EXPECT_TRUE(why.may_have_taken_effect());
}

TASK_TEST(Closing, SucceedsIfThePeerClosedAfterTakingAll) {
  auto ends = co_await opened();
  co_await ends.near.send("taken");
  EXPECT_EQ(co_await next_text(ends.far), "taken");
  co_await ends.far.close();
  co_await expect_end(ends.near);
  co_await ends.near.close();
}

TASK_TEST(Combinator, ThatTimesOutLeavesAChannelsMessagesForTheNextRecv) {
  auto ends = co_await opened();
  verbena::scope writer;
  writer.spawn(ends.near.send(std::string("first")));
  writer.spawn(send_noise(ends.near, large, 2));
  std::array<std::byte, 8> sink{};
  auto const fail_once_sent = [&]() -> task<void> {
    co_await writer.join();
    throw verbena::error(errc::closed, "later");
  };
  auto const why = co_await failure_of(when_all(ends.far.recv(sink), ends.far.recv(), fail_once_sent()));
  EXPECT_FALSE(why.may_have_taken_effect());
  EXPECT_EQ(co_await next_text(ends.far), "first");
  co_await expect_noise(ends.far, large, 2);
  co_await carry(ends.near, ends.far, 10);
}

TASK_TEST(Receiver, ThatIsDestroyedOnceServedLeavesItsMessageForTheNext) {
  auto ends = co_await opened();
  for (unsigned turns = 0; turns < 12; ++turns) {
    bool has_resumed = false;
    auto const receive = [&]() -> task<void> {
      co_await ends.far.recv();
      has_resumed = true;
    };
    verbena::scope writer;
    writer.spawn(send_noise(ends.near, large, turns));
    {
      verbena::scope dropped;
      dropped.spawn(receive());
      co_await take_turns(turns);
    }
    if (!has_resumed) co_await expect_noise(ends.far, large, turns);
    co_await writer.join();
  }
}

TASK_TEST(LargeSend, ThatIsCancelledWhileItIsLentHoldsUpNobody) {
  auto ends = co_await opened();
  auto const region = ends.near.qp_ptr()->pd_ptr()->allocate(2 * large);
  verbena::scope cancelled;
  cancelled.spawn(ends.near.send(region->slice(0, large)));
  auto const cancel_then_send = [&]() -> task<void> {
    cancelled.cancel();
    co_await ends.near.send("behind");
  };
  verbena::scope behind;
  behind.spawn(cancel_then_send());
  co_await when_all(cancelled.join(), behind.join());
  EXPECT_EQ(co_await next_text(ends.far), "behind");
}

TASK_TEST(Closing, EndsWhatIsPendingAtThePeer) {
  auto ends = co_await opened();
  auto const [received, sent, closed] = co_await when_all(
      expect_end(ends.far), failure_of(send_noise(ends.far, large, 0)), after_a_moment(ends.near.close()));
  EXPECT_EQ(sent.code(), errc::peer_closed);
}

TASK_TEST(Closing, RefusesFurtherWorkAndCanBeRepeated) {
  auto ends = co_await opened();
  auto const [pending, closed] = co_await when_all(failure_of(ends.near.recv()), ends.near.close());
  EXPECT_EQ(pending.code(), errc::closed);
  EXPECT_EQ(co_await code_of(ends.near.send("x")), errc::closed);
  EXPECT_EQ(co_await code_of(ends.near.recv()), errc::closed);
  co_await ends.near.close();
}

TASK_TEST(Closing, ThatTimesOutDoesNotPassForACleanEnd) {
  auto ends = co_await opened();
  co_await fill_window(ends.near);
  EXPECT_EQ(co_await code_of(with_timeout(a_moment, ends.near.close())), timed_out);
  co_await ends.far.qp_ptr()->closed();
  co_await empty_window(ends.far);
  EXPECT_EQ(co_await code_of(ends.far.recv()), errc::peer_lost);
}

task<void> drop(channel &dropped) {
  channel const gone = std::move(dropped);
  co_return;
}

TASK_TEST(Dropping, EndsWhatIsPendingAndIsAFailureToThePeer) {
  auto ends = co_await opened();
  auto const [received, sent, dropped] =
      co_await when_all(failure_of(ends.near.recv()), failure_of(send_noise(ends.near, large, 0)),
                        after_a_moment(drop(ends.near)));
  EXPECT_EQ(received.code(), errc::closed);
  EXPECT_EQ(sent.code(), errc::closed);
  co_await ends.far.qp_ptr()->closed();
  EXPECT_THAT(co_await failure_of(ends.far.recv()), fails_with(errc::peer_lost, "without closing"));
  EXPECT_EQ(co_await code_of(ends.far.close()), errc::peer_lost);
}

TEST(Dropping, AfterTheLoopHasEndedFreesTheQp) {
  std::optional ends = verbena::run(opened());
  auto const link = ends->near.qp_ptr();
  verbena::run(with_timeout(support::deadline, carry(ends->near, ends->far, large)));
  ends.reset();
  EXPECT_EQ(link->native_handle(), nullptr);
}

TASK_TEST(Dropping, FromAnotherThreadIsSafe) {
  auto ends = co_await opened();
  auto const link = ends.near.qp_ptr();
  verbena::event done;
  std::jthread const other([&] {
    static_cast<void>(channel(std::move(ends.near)));
    done.set();
  });
  co_await done.wait();
  EXPECT_EQ(co_await link->closed(), errc::closed);
}

TEST(AKilledPeer, IsAFailureAfterItsMessages) {
  support::child writer([](support::line &parent) {
    auto const write = [&]() -> task<void> {
      auto listener = co_await verbena::listen("127.0.0.1:0");
      parent.put(listener.port());
      auto link = co_await channel::open(co_await listener.accept());
      co_await link.send("hello");
      co_await link.recv();
    };
    verbena::run(write());
  });
  auto const read = [&]() -> task<void> {
    auto const address = "127.0.0.1:" + std::to_string(writer.get<std::uint16_t>());
    auto link = co_await channel::open(co_await verbena::connect(address));
    EXPECT_EQ(co_await code_of(link.recv(std::span<std::byte>())), errc::too_long);
    writer.kill();
    co_await link.qp_ptr()->closed();
    EXPECT_EQ(co_await next_text(link), "hello");
    EXPECT_THAT(co_await failure_of(link.recv()), fails_with(errc::peer_lost, "killed"));
  };
  verbena::run(with_timeout(support::deadline, read()));
}

task<void> trade_and_close() {
  auto ends = co_await opened({.window = 2});
  for (std::size_t const size : {std::size_t{1}, large, std::size_t{2}})
    co_await carry(ends.near, ends.far, size);
  co_await when_all(ends.near.close(), expect_end(ends.far));
}

TEST(SoftFailingVerb, GivesAnErrorAndNeverHangs) {
  support::expected_mistake const no_receive("no-receive");
  for (std::string const verb : {"ibv_post_send", "ibv_post_recv", "ibv_reg_mr"}) {
    int call = 1;
    for (bool has_struck = true; has_struck; ++call) {
      support::soft_control("fault", ("fail=" + verb + ':' + std::to_string(call)).c_str());
      auto const outcome =
          verbena::run(verbena::as_result(with_timeout(support::deadline, trade_and_close())));
      has_struck = support::soft_control("clear", "fail") == 0;
      if (!outcome) {
        EXPECT_TRUE(has_struck && outcome.error().code() != timed_out)
            << verb << call << outcome.error().what();
      }
    }
    EXPECT_GT(call, 2) << verb;
  }
}

TASK_TEST(SoftFailingVerb, LetsNoMessageArriveBehindOneThatWasRefused) {
  auto ends = co_await opened();
  co_await carry(ends.near, ends.far, 1);
  support::soft_control("fault", "fail=ibv_post_send:2");
  for (auto const *const text : {"0", "1", "2"}) {
    static_cast<void>(ends.near.try_enqueue(std::string_view(text)));
    ends.near.flush();
  }
  support::soft_control("clear", "fail");
  EXPECT_EQ(co_await next_text(ends.far), "0");
  EXPECT_EQ(co_await code_of(ends.far.recv()), errc::peer_lost);
}

TASK_TEST(SoftFailingVerb, ThatLeavesAReceiveUnpostedReturnsNoCreditForIt) {
  auto ends = co_await opened();
  std::vector<channel::message> kept;
  auto const hoard = [&]() -> task<void> {
    while (true) {
      co_await ends.near.send("x");
      kept.push_back((co_await ends.far.recv()).value());
    }
  };
  support::soft_fault const no_more("fail=ibv_reg_mr:1");
  static_cast<void>(co_await as_result(hoard()));
  EXPECT_THAT(co_await failure_of(ends.far.recv()), fails_with(std::errc::io_error, "cannot register"));
}

TEST(AReceiver, ThatForksLeavesTheChannelToItsParent) {
  pid_t forked = -1;
  auto const fork_on_arrival = [&](channel &at) -> task<void> {
    co_await at.recv();
    forked = fork();
    if (forked == 0) co_await verbena::sleep_for(1h);
  };
  auto const talk = [&]() -> task<void> {
    auto ends = co_await opened();
    co_await when_all(fork_on_arrival(ends.far), after_a_moment(ends.near.send("x")));
    EXPECT_EQ(waitpid(forked, nullptr, 0), forked);
    for (unsigned number = 0; number < 100; ++number) co_await carry(ends.near, ends.far, 8, number);
  };
  try {
    verbena::run(with_timeout(support::deadline, talk()));
  } catch (verbena::error const &) {
    if (forked == 0) _exit(0);
    throw;
  }
}

}  // namespace
}  // namespace channels
