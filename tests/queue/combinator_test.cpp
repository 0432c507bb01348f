#include "support/library.h"

// What when_all and when_any do to operations: their order, their messages, and what their errors say.
namespace combinator_test {

using namespace std::chrono_literals;
using namespace support;
using namespace verbena;

TASK_TEST(Combinator, SendsANoticeBehindANestedListOfWrites) {
  constexpr std::size_t count = 600;
  auto const both = co_await connected();
  auto const ones = both.buffer(1);
  auto const target = both.target(count);
  ones->as<char>()[0] = 1;
  std::vector<qp::transfer> writes;
  writes.reserve(count);
  for (std::size_t index = 0; index < count; ++index)
    writes.push_back(both.near->write(target->remote().slice(index), ones->slice()));
  auto const count_at_notice = [&]() -> task<std::ptrdiff_t> {
    co_await both.far->receive();
    co_return std::ranges::count(target->as<char>(), 1);
  };
  auto const ended = co_await when_all(count_at_notice(), when_all(writes), both.near->send("done", 4));
  EXPECT_EQ(std::get<0>(ended), count);
}

TASK_TEST(Combinator, ThatTimesOutLeavesItsMessagesForTheNextReceiveInOrder) {
  auto const both = co_await connected();
  auto const [first, sent] = co_await when_all(both.far->receive(), both.near->send("0", 1));
  std::stop_source stop;
  auto const send_then_stop = [&]() -> task<void> {
    for (char const *text : {"1", "2", "3"}) co_await both.near->send(text, 1);
    co_await sleep_for(a_moment);
    stop.request_stop();
  };
  auto taking = when_all(both.far->receive(),
                         when_all(as_result(both.far->receive()), with_timeout(1h, both.far->receive())),
                         both.near->receive());
  auto const [why, stopped] =
      co_await when_all(failure_of(with_stop_token(stop.get_token(), std::move(taking))), send_then_stop());
  EXPECT_FALSE(why.may_have_taken_effect()) << why.what();
  for (char const *text : {"1", "2", "3"}) EXPECT_EQ((co_await both.far->receive()).text(), text);
}

TASK_TEST_NEEDING(srqs, Combinator, WhoseFirstPartFailsPutsBackWhatALoserTook) {
  auto const shared = std::make_shared<srq>(new_domain(), srq_options{.depth = 1, .ahead = 1});
  auto const both = co_await connected({}, {.srq = shared});
  co_await both.near->send("kept", 4);
  auto const fail_soon = []() -> task<void> {
    co_await sleep_for(a_moment);
    throw error(errc::closed, "first");
  };
  EXPECT_THAT(co_await failure_of(when_all(shared->receive(), fail_soon())),
              fails_with(errc::closed, "first"));
  auto const again = co_await both.far->receive();
  EXPECT_EQ(again.text(), "kept");
  EXPECT_EQ(again.qp_ptr(), both.far);
}

TASK_TEST(Combinator, PutsBackAConnectionThatItAccepted) {
  auto door = co_await listen("127.0.0.1:0");
  auto const client = co_await connect(door.address());
  auto const why = co_await failure_of(with_timeout(a_moment, when_all(door.accept(), sleep_for(1h))));
  EXPECT_FALSE(why.may_have_taken_effect());
  EXPECT_EQ((co_await door.accept())->peer_path().peer_qp_num, client->qp_num());
}

TASK_TEST(Combinator, SaysThatAMessageInTheCallersMemoryTookEffect) {
  auto const both = co_await connected();
  char byte = 0;
  auto const fail_after_sending = [&]() -> task<void> {
    co_await both.near->send("x", 1);
    co_await sleep_for(a_moment);
    throw error(errc::closed, "later");
  };
  auto const why = co_await failure_of(when_all(both.far->recv(&byte, 1), fail_after_sending()));
  EXPECT_THAT(why, fails_with(errc::closed, "1 of the parts took effect"));
  EXPECT_TRUE(why.may_have_taken_effect());
}

TASK_TEST(Combinator, DoesNotCallAConnectionUnharmedThatOnePartFailed) {
  auto const both = co_await connected({.qp = {.send_depth = 1, .grace = 5ms}});
  auto const why = co_await failure_of(
      with_timeout(2ms, when_all(both.near->send("posted", 6), both.near->send("waiting", 7))));
  EXPECT_THAT(why, fails_with(std::errc::timed_out, "fails the QP"));
  EXPECT_THAT(why.what(), testing::Not(testing::HasSubstr("unharmed")));
  EXPECT_TRUE(why.may_have_taken_effect());
}

TASK_TEST(Combinator, TellsOfALoserThatWasHalfDone) {
  auto const both = co_await connected();
  co_await when_all(both.far->receive(), both.near->send("", 0));
  co_await both.near->send("x", 1);
  std::array<char, 2> bytes{};
  auto const raced = co_await when_any(
      when_all(both.far->recv(bytes.data(), 1), both.far->recv(&bytes[1], 1)), sleep_for(a_moment));
  EXPECT_EQ(raced.index, 1U);
  EXPECT_THAT(raced.interrupted.value(),
              fails_with(std::errc::operation_canceled, "1 of the parts took effect"));
  EXPECT_FALSE((co_await when_any(both.far->receive(), sleep_for(1ms))).interrupted);
}

TASK_TEST(Combinator, StartsNothingInATaskThatIsCancelled) {
  auto const both = co_await connected();
  auto const target = both.target(1);
  auto const late = [&]() -> task<void> {
    co_await failure_of(sleep_for(1h));
    co_await when_all(both.near->write(target->remote(), "x", 1));
  };
  EXPECT_THAT(co_await failure_of(with_timeout(1ms, late())), fails_with(std::errc::timed_out, "unharmed"));
  EXPECT_EQ(both.near->stats().send_queue.operations, 0U);
}

TASK_TEST(Chain, EndsASendThoughTheOneBehindItFindsNoReceive) {
  auto const both = co_await connected();
  auto const ask = [&]() -> task<void> {
    co_await both.near->send("1", 1);
    co_await both.near->recv(both.buffer(1));
  };
  auto const answer = [&]() -> task<void> {
    co_await both.far->recv(both.target(1));
    co_await both.far->send("!", 1);
    co_await both.far->recv(both.target(1));
  };
  co_await when_all(ask(), both.near->send("2", 1), answer());
  EXPECT_EQ(both.far->stats().recv_queue.operations, 2U);
}

}  // namespace combinator_test
