#include "support/library.h"

namespace {

using namespace std::chrono_literals;
using support::a_moment;
using support::connected;
using support::fails_with;
using support::failure_of;
using verbena::errc;
using verbena::task;
using verbena::when_all;
using verbena::with_timeout;

task<void> close_soon(std::shared_ptr<verbena::qp> const &closed) {
  co_await verbena::sleep_for(2ms);
  co_await closed->close();
}

task<void> drop_soon(std::shared_ptr<verbena::qp> &dropped) {
  co_await verbena::sleep_for(2ms);
  dropped.reset();
}

}  // namespace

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
  auto const sink = ends.buffer(8);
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
  std::weak_ptr<verbena::device> opened;
  auto const main = [&]() -> task<void> {
    auto const ends = co_await connected();
    opened = ends.near->pd_ptr()->device_ptr();
    co_await when_all(ends.far->receive(), ends.near->send("x", 1));
  };
  verbena::run(main());
  EXPECT_TRUE(opened.expired());
}

TEST(Closing, AConnectionOutlivesItsLoopAndWorksOnTheNext) {
  auto const ends = verbena::run(connected());
  EXPECT_EQ(std::get<0>(verbena::run(when_all(ends.far->receive(), ends.near->send("x", 1)))).text(), "x");
  verbena::run(ends.near->close());
  EXPECT_EQ(verbena::run(ends.far->closed()), errc::peer_closed);
}

TASK_TEST(Cancelling, AnOperationThatIsNotPostedLosesNothing) {
  verbena::connection_options shallow;
  shallow.qp.recv_depth = 1;
  auto const ends = co_await connected(shallow, shallow);
  char first = 0;
  char second = 0;
  verbena::scope tasks;
  tasks.spawn(ends.far->recv(&first, 1));
  co_await verbena::yield();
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
  auto const sink = ends.buffer(100);
  auto const failure = co_await failure_of(with_timeout(a_moment, ends.far->recv(sink)));
  EXPECT_THAT(failure, fails_with(std::errc::timed_out, "may have taken effect"));
  EXPECT_TRUE(failure.may_have_taken_effect());
  EXPECT_EQ(co_await ends.far->closed(), std::errc::timed_out);
  auto const bytes = support::noise(100, 1);
  co_await failure_of(ends.near->send(bytes.data(), bytes.size()));
  EXPECT_TRUE(support::is_zero(sink->bytes()));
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
  auto const sink = ends.buffer(100);
  {
    verbena::scope dropped;
    dropped.spawn(ends.far->recv(sink->slice()));
    co_await verbena::sleep_for(2ms);
  }
  auto const bytes = support::noise(100, 1);
  co_await failure_of(ends.near->send(bytes.data(), bytes.size()));
  EXPECT_TRUE(support::is_zero(sink->bytes()));
}
