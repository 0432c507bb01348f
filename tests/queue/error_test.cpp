#include "support/library.h"

namespace {

using support::connected;
using support::fails_with;
using support::failure_of;
using support::is_zero;
using testing::HasSubstr;
using verbena::completion_code;
using verbena::errc;
using verbena::task;

task<void> expect_working(support::ends const &ends) {
  char byte = 0;
  co_await verbena::when_all(ends.far->recv(&byte, 1), ends.near->send("x", 1));
  EXPECT_EQ(byte, 'x');
}

task<void> expect_both_failed(support::ends const &ends) {
  EXPECT_TRUE(ends.near->failure());
  EXPECT_NE(co_await ends.far->closed(), errc::closed);
}

}  // namespace

TASK_TEST(BadInput, AWrongKeyIsNamedAndTouchesNothing) {
  support::expected_mistake const wrong_key("wrong-key");
  auto const ends = co_await connected();
  auto const target = ends.target(64);
  verbena::remote_mr const wrong(target->addr(), 64, target->rkey() ^ 0x10);
  auto const failure = co_await failure_of(ends.near->write(wrong, "12345678", 8));
  EXPECT_THAT(failure, fails_with(completion_code(IBV_WC_REM_ACCESS_ERR), "key is wrong or stale"));
  EXPECT_THAT(failure.what(), HasSubstr("a write of 8 bytes"));
  EXPECT_TRUE(is_zero(target->bytes()));
  co_await expect_both_failed(ends);
}

TASK_TEST(BadInput, AStaleKeyIsNamedAndTouchesNothing) {
  support::expected_mistake const wrong_key("wrong-key");
  auto const ends = co_await connected();
  std::vector<std::byte> memory(64);
  auto const stale = ends.far->pd_ptr()->reg_mr(memory.data(), memory.size(), verbena::access::all).remote();
  EXPECT_THAT(co_await failure_of(ends.near->write(stale, "12345678", 8)),
              fails_with(completion_code(IBV_WC_REM_ACCESS_ERR), "deregistered"));
  EXPECT_TRUE(is_zero(memory));
  co_await expect_both_failed(ends);
}

TASK_TEST(BadInput, AllocatedMemoryGrantsNoRemoteAccessUnasked) {
  support::expected_mistake const wrong_access("wrong-access");
  auto const ends = co_await connected();
  auto const secret = ends.far->pd_ptr()->allocate(64);
  auto const copy = ends.buffer(64);
  support::fill(secret->bytes(), 1);
  EXPECT_THAT(co_await failure_of(ends.near->read(secret->remote(), copy)),
              fails_with(completion_code(IBV_WC_REM_ACCESS_ERR), "does not grant remote_read"));
  EXPECT_TRUE(is_zero(copy->bytes()));
}

TASK_TEST(BadInput, AWrongLocalKeyIsNamed) {
  support::expected_mistake const wrong_key("wrong-key");
  auto const ends = co_await connected();
  auto const target = ends.target(2000);
  auto const source = ends.buffer(2000);
  support::fill(source->bytes(), 1);
  auto const failure = co_await failure_of(
      ends.near->write(target->remote(), verbena::local_slice(source->addr(), 2000, source->lkey() ^ 0x10)));
  EXPECT_THAT(failure.what(), testing::ContainsRegex("local key (is|was) wrong or stale"));
  EXPECT_TRUE(is_zero(target->bytes()));
}

TASK_TEST(BadInput, ARangeOutOfBoundsIsRefusedBeforePosting) {
  auto const ends = co_await connected();
  auto const target = ends.target(64);
  auto const source = ends.buffer(65);
  support::fill(source->bytes(), 1);
  auto const failure = co_await failure_of(ends.near->write(target->remote(), source));
  EXPECT_THAT(failure, fails_with(errc::out_of_bounds, "the remote region has 64 bytes"));
  EXPECT_FALSE(failure.may_have_taken_effect());
  EXPECT_EQ((co_await failure_of(ends.near->read(target->remote(), source->slice()))).code(),
            errc::out_of_bounds);
  EXPECT_EQ((co_await failure_of(ends.near->fetch_and_add(target->remote().slice(64), source, 1))).code(),
            errc::out_of_bounds);
  EXPECT_TRUE(is_zero(target->bytes()));
  co_await expect_working(ends);
}

TASK_TEST(BadInput, ARangeThatThePeerOverstatedIsRefusedThere) {
  support::expected_mistake const wrong_range("wrong-range");
  auto const ends = co_await connected();
  std::vector<std::byte> memory(128);
  auto const region = ends.far->pd_ptr()->reg_mr(memory.data(), 64, verbena::access::all);
  auto const bytes = support::noise(65, 1);
  verbena::remote_mr const overstated(region.addr(), 128, region.rkey());
  EXPECT_THAT(co_await failure_of(ends.near->write(overstated, bytes.data(), bytes.size())),
              fails_with(completion_code(IBV_WC_REM_ACCESS_ERR), "bounds"));
  EXPECT_TRUE(is_zero(memory));
}

TASK_TEST(BadInput, AReceiveThatIsTooShortIsNamedAtBothEnds) {
  support::expected_mistake const short_receive("short-receive");
  auto const ends = co_await connected();
  auto const sink = ends.reversed().buffer(200);
  auto const bytes = support::noise(101, 1);
  auto const [received, sent] =
      co_await verbena::when_all(failure_of(ends.far->recv(sink->slice(0, 100))),
                                 failure_of(ends.near->send(bytes.data(), bytes.size())));
  EXPECT_THAT(received.what(), HasSubstr("too short"));
  EXPECT_THAT(sent.what(), HasSubstr("too short"));
  EXPECT_TRUE(is_zero(sink->bytes().subspan(100)));
  co_await expect_both_failed(ends);
}

TASK_TEST(BadInput, AMessageBeyondTheLibrarysBuffersNamesTheOption) {
  support::expected_mistake const short_receive("short-receive");
  verbena::connection_options small;
  small.qp.message_size = 100;
  auto const ends = co_await connected(verbena::connection_options(), small);
  auto const bytes = support::noise(101, 1);
  auto const [received, sent] = co_await verbena::when_all(
      failure_of(ends.far->receive()), failure_of(ends.near->send(bytes.data(), bytes.size())));
  EXPECT_THAT(received.what(), HasSubstr("message_size"));
}

TASK_TEST(BadInput, AMisalignedAtomicIsRefusedBeforePosting) {
  auto const ends = co_await connected();
  auto const target = ends.target(64);
  std::uint64_t old = 0;
  EXPECT_THAT(co_await failure_of(ends.near->fetch_and_add(target->remote().slice(4), &old, 8, 1)),
              fails_with(errc::misaligned, "multiple of 8"));
  EXPECT_THAT(co_await failure_of(ends.near->compare_and_swap(target->remote(), &old, 4, 0, 1)),
              fails_with(errc::out_of_bounds, "8 bytes"));
  EXPECT_TRUE(is_zero(target->bytes()));
  co_await expect_working(ends);
}

TASK_TEST(BadInput, WhatIsTooLongNamesItsLimit) {
  auto const ends = co_await connected();
  char byte = 0;
  auto const region = ends.buffer(8);
  auto const longest = ends.near->pd_ptr()->device_ptr()->port_attributes().max_msg_sz;
  std::vector const many(ends.near->capacities().max_send_sge + 1, region->slice());
  EXPECT_THAT(co_await failure_of(ends.near->send(&byte, std::size_t{1} << 32)),
              fails_with(errc::too_long, std::to_string(longest)));
  EXPECT_THAT(co_await failure_of(ends.near->send(verbena::local_slice(&byte, std::size_t{longest} + 1, 0))),
              fails_with(errc::too_long, std::to_string(longest)));
  EXPECT_THAT(co_await failure_of(ends.near->send(many)), fails_with(errc::too_long, "qp_options::entries"));
  EXPECT_THAT(co_await failure_of(ends.near->recv(many)), fails_with(errc::too_long, "qp_options::entries"));
  EXPECT_THAT([&] { static_cast<void>(ends.near->send(std::shared_ptr<verbena::local_mr>())); },
              support::refuses_with(std::errc::invalid_argument, "null"));
  co_await expect_working(ends);
}

TASK_TEST(Failure, FlushedAndLaterOperationsPointAtTheFirst) {
  support::expected_mistake const wrong_key("wrong-key");
  auto const ends = co_await connected();
  auto const target = ends.target(8);
  auto const sink = ends.buffer(8);
  verbena::remote_mr const wrong(target->addr(), 8, target->rkey() ^ 0x10);
  auto const [first, behind] =
      co_await verbena::when_all(failure_of(ends.near->read(wrong, sink)),
                                 failure_of(ends.near->write(target->remote(), "12345678", 8)));
  auto const later = co_await failure_of(ends.near->recv(sink));
  for (auto const &each : std::array{&behind, &later}) {
    EXPECT_THAT(*each, fails_with(support::flushed(), first.what()));
    EXPECT_EQ(each->cause(), first.code());
  }
  EXPECT_FALSE(later.may_have_taken_effect());
  EXPECT_EQ(co_await ends.near->closed(), first.code());
  EXPECT_TRUE(is_zero(target->bytes()));
}

TASK_TEST(Failure, TheOperationsBeforeItInOneChainSucceed) {
  support::expected_mistake const wrong_key("wrong-key");
  auto const ends = co_await connected();
  auto const target = ends.target(8);
  verbena::remote_mr const wrong(target->addr(), 8, target->rkey() ^ 0x10);
  auto const [written, failure] = co_await verbena::when_all(ends.near->write(target->remote(), "1", 1),
                                                             failure_of(ends.near->write(wrong, "2", 1)));
  EXPECT_EQ(written, 1);
  EXPECT_EQ(target->as<char>()[0], '1');
}

TASK_TEST(Failure, FiniteRnrRetriesRunOut) {
  support::expected_mistake const no_receive("no-receive");
  verbena::connection_options impatient;
  impatient.qp.rnr_retries = 1;
  auto const ends = co_await connected(impatient, impatient);
  EXPECT_THAT(co_await failure_of(ends.near->send("x", 1)),
              fails_with(completion_code(IBV_WC_RNR_RETRY_EXC_ERR), "posted no receive"));
}
