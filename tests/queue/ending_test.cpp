#include <poll.h>

#include "support/by_hand.h"

namespace ending_test {

using namespace std::chrono_literals;
using namespace support;
using namespace verbena;

task<void> close_soon(std::shared_ptr<qp> const &closed) {
  co_await sleep_for(2ms);
  co_await closed->close();
}

task<void> drop_soon(std::shared_ptr<qp> &dropped) {
  co_await sleep_for(2ms);
  dropped.reset();
}

// A copy would end the same thing a second time.
template <class... Owners>
constexpr bool none_can_be_copied =
    (... && !(std::is_copy_constructible_v<Owners> || std::is_copy_assignable_v<Owners>));

static_assert(none_can_be_copied<task<int>, event, scope, loop, loop_thread>);
static_assert(none_can_be_copied<device_list, device, device_events, pd, local_mr, grant>);
static_assert(none_can_be_copied<buffer_pool, pooled_buffer, message>);
static_assert(none_can_be_copied<cq, cq_poller, srq, qp, datagram_qp, address_handle, listener, channel>);

TASK_TEST(Closing, FailsWhatIsPendingAndRefusesWhatComesLater) {
  auto const ends = co_await connected();
  auto const sink = ends.buffer(8);
  auto const [received, sent, closed] = co_await when_all(
      failure_of(ends.near->recv(sink)), failure_of(ends.near->send("x", 1)), close_soon(ends.near));
  EXPECT_EQ(received.cause(), errc::closed);
  EXPECT_EQ(sent.cause(), errc::closed);
  EXPECT_EQ(ends.near->native_handle(), nullptr);
  EXPECT_EQ((co_await failure_of(ends.near->send("x", 1))).cause(), errc::closed);
  EXPECT_EQ((co_await failure_of(ends.near->receive())).cause(), errc::closed);
  EXPECT_EQ(co_await ends.near->closed(), errc::closed);
  co_await ends.near->close();
}

TASK_TEST(Closing, ThePeerHearsOfIt) {
  auto const ends = co_await connected();
  auto const sink = ends.reversed().buffer(8);
  auto const [reason, received, closed] =
      co_await when_all(ends.far->closed(), failure_of(ends.far->recv(sink)), close_soon(ends.near));
  EXPECT_EQ(reason, errc::peer_closed);
  EXPECT_EQ(received.cause(), errc::peer_closed);
}

TASK_TEST(Closing, DroppingTheLastReferenceDoesTheSame) {
  auto ends = co_await connected();
  auto const sink = ends.buffer(8);
  auto const [received, dropped] = co_await when_all(failure_of(ends.near->recv(sink)), drop_soon(ends.near));
  EXPECT_EQ(received.cause(), errc::closed);
  EXPECT_EQ(co_await ends.far->closed(), errc::peer_closed);
}

TASK_TEST(Closing, WhatArrivedBeforeThePeerLeftCanStillBeRead) {
  auto const ends = co_await connected();
  co_await when_all(ends.far->receive(), ends.near->send("first", 5));
  co_await ends.near->send("last", 4);
  co_await ends.near->close();
  co_await ends.far->closed();
  EXPECT_EQ((co_await ends.far->receive()).text(), "last");
  EXPECT_EQ((co_await failure_of(ends.far->receive())).cause(), errc::peer_closed);
}

TEST(Closing, EverythingIsReleasedWhenTheLoopEnds) {
  std::weak_ptr<device> opened;
  auto const main = [&]() -> task<void> {
    auto const ends = co_await connected();
    opened = ends.near->pd_ptr()->device_ptr();
    co_await when_all(ends.far->receive(), ends.near->send("x", 1));
  };
  run(main());
  EXPECT_TRUE(opened.expired());
}

TEST(Closing, AConnectionOutlivesItsLoopAndWorksOnTheNext) {
  auto const ends = run(connected());
  EXPECT_EQ(std::get<0>(run(when_all(ends.far->receive(), ends.near->send("x", 1)))).text(), "x");
  run(ends.near->close());
  EXPECT_EQ(run(ends.far->closed()), errc::peer_closed);
}

TASK_TEST(Cancelling, AnOperationThatIsNotPostedLosesNothing) {
  connection_options shallow;
  shallow.qp.recv_depth = 1;
  auto const ends = co_await connected(shallow, shallow);
  char first = 0;
  char second = 0;
  scope tasks;
  tasks.spawn(ends.far->recv(&first, 1));
  co_await yield();
  auto const failure = co_await failure_of(with_timeout(2ms, ends.far->recv(&second, 1)));
  EXPECT_THAT(failure, fails_with(std::errc::timed_out, "unharmed"));
  EXPECT_FALSE(failure.may_have_taken_effect());
  co_await ends.near->send("a", 1);
  co_await tasks.join();
  EXPECT_EQ(first, 'a');
  EXPECT_EQ(second, 0);
}

TASK_TEST(Cancelling, APostedOperationFailsTheQpAndFreesTheBuffer) {
  auto const ends = co_await connected();
  auto const sink = ends.reversed().buffer(100);
  auto const failure = co_await failure_of(with_timeout(a_moment, ends.far->recv(sink)));
  EXPECT_THAT(failure, fails_with(std::errc::timed_out, "may have taken effect"));
  EXPECT_TRUE(failure.may_have_taken_effect());
  EXPECT_EQ(co_await ends.far->closed(), std::errc::timed_out);
  auto const bytes = noise(100, 1);
  co_await failure_of(ends.near->send(bytes.data(), bytes.size()));
  EXPECT_TRUE(is_zero(sink->bytes()));
}

TASK_TEST(Cancelling, ASendThatFindsNoReceiveEndsAtItsDeadline) {
  auto const ends = co_await connected();
  EXPECT_EQ((co_await failure_of(with_timeout(a_moment, ends.near->send("x", 1)))).code(),
            std::errc::timed_out);
}

TASK_TEST(Cancelling, AWaitForAMessageLosesNothing) {
  auto const ends = co_await connected();
  EXPECT_THAT(co_await failure_of(with_timeout(2ms, ends.far->receive())),
              fails_with(std::errc::timed_out, "unharmed"));
  co_await ends.near->send("kept", 4);
  EXPECT_EQ((co_await ends.far->receive()).text(), "kept");
}

TASK_TEST(Cancelling, AWaitForTheEndLeavesTheConnectionAlone) {
  auto const ends = co_await connected();
  co_await failure_of(with_timeout(2ms, ends.far->closed()));
  EXPECT_FALSE(ends.far->failure());
}

TASK_TEST(Cancelling, ADestroyedFrameWaitsForTheDeviceToLetGo) {
  auto const ends = co_await connected();
  auto const sink = ends.reversed().buffer(100);
  {
    scope dropped;
    dropped.spawn(ends.far->recv(sink->slice()));
    co_await sleep_for(2ms);
  }
  auto const bytes = noise(100, 1);
  co_await failure_of(ends.near->send(bytes.data(), bytes.size()));
  EXPECT_TRUE(is_zero(sink->bytes()));
}

TEST(Cancelling, ASplitTransferOnAnotherLoopEndsOnceThoughItsFrameIsDestroyedToo) {
  by_hand const ends({.send_depth = 1});
  auto const target = ends.target(100);
  std::vector const parts(ends.near->capacities().max_send_sge + 1, target->slice(0, 1));
  loop driver;
  loop home;
  auto const settle = [](loop &stepped) {
    while (stepped.step()) {
    }
  };
  // It finds no receive, and so keeps the only slot.
  driver.spawn(as_result(ends.near->send("?", 1)));
  settle(driver);
  std::optional<scope> tasks(std::in_place);
  home.post([&] { tasks->spawn(ends.near->write(target->remote(), parts)); });
  settle(home);
  settle(driver);

  tasks->cancel();
  home.post([&] { tasks.reset(); });
  settle(driver);
  home.step();
  // Ending it again would have mailed it home again.
  EXPECT_FALSE(home.has_tasks());
  EXPECT_FALSE(ends.near->failure());
}

TEST(Cancelling, BetweenTwoStepsWakesTheHost) {
  by_hand const ends({.send_depth = 1});
  loop stepped;
  stepped.spawn(as_result(ends.near->send("?", 1)));
  scope tasks;
  stepped.post([&] { tasks.spawn(ends.near->send("waits for the only slot", 23)); });
  do stepped.step();
  while (!stepped.prepare_to_sleep());
  tasks.cancel();
  pollfd asked{.fd = stepped.fd(), .events = POLLIN};
  EXPECT_EQ(poll(&asked, 1, 0), 1);
  while (!tasks.empty()) stepped.step();
}

}  // namespace ending_test
