#include <sys/mman.h>

#include <sstream>

#include "hostile/isolated.h"

namespace hostile {
namespace {

HOSTILE_TEST(HeldCompletions, DelayACancelledReceiveUntilTheFlush) {
  auto const both = rig().pair();
  auto const buffer = both.buffer(64);
  std::optional<error> outcome;
  scope tasks;
  {
    soft_fault const held("hold-completions");
    tasks.spawn(keep_error(with_timeout(1ms, both.near->recv(buffer)), outcome));
    co_await both.near->closed();
    co_await sleep_for(a_moment);
    EXPECT_FALSE(outcome);
  }
  co_await tasks.join();
  EXPECT_THAT(*outcome, fails_with(std::errc::timed_out, "may have taken effect"));
  EXPECT_TRUE(outcome->may_have_taken_effect());
}

HOSTILE_TEST(HeldCompletions, DelayACloseUntilTheFlush) {
  auto const both = rig().pair();
  std::optional<error> outcome;
  scope tasks;
  {
    soft_fault const held("hold-completions");
    tasks.spawn(keep_error(both.near->recv(both.buffer(64)), outcome));
    co_await sleep_for(1ms);
    tasks.spawn(both.near->close());
    co_await sleep_for(a_moment);
    EXPECT_FALSE(outcome);
    EXPECT_NE(both.near->native_handle(), nullptr);
  }
  co_await tasks.join();
  EXPECT_EQ(outcome->cause(), errc::closed);
  EXPECT_EQ(both.near->native_handle(), nullptr);
}

HOSTILE_TEST(HeldCompletions, BlockTheDestructionOfAFrameUntilTheFlush) {
  auto const both = rig().pair();
  auto const buffer = both.buffer(64);
  auto doomed = std::make_unique<scope>();
  doomed->spawn(both.near->recv(buffer));
  co_await sleep_for(1ms);

  soft_control("fault", "hold-completions");
  std::atomic<bool> released = false;
  std::jthread const releaser([&] {
    std::this_thread::sleep_for(a_moment);
    released = true;
    soft_control("clear", "hold-completions");
  });
  doomed.reset();
  EXPECT_TRUE(released);
}

HOSTILE_TEST(RefusedDeregistration, KeepsTheMemoryFromAnyOtherUse) {
  rig const bench;
  auto region = bench.domain->allocate(4096, access::all);
  auto *const native = region->native_handle();
  {
    soft_fault const once("fail=ibv_dereg_mr:1");
    soft_fault const twice("fail=ibv_dereg_mr:2");
    region.reset();
  }
  EXPECT_EQ(msync(native->addr, 4096, MS_ASYNC), 0) << "it was unmapped";
  EXPECT_NE(bench.domain->allocate(4096)->addr(), native->addr);
  EXPECT_EQ(ibv_dereg_mr(native), 0);
  co_return;
}

HOSTILE_TEST(KeepAlive, MayHaveTheLongestInterval) {
  return exchange_messages(rig().pair({.keep_alive = std::chrono::milliseconds::max()}));
}

HOSTILE_TEST(DroppedLink, FailsAnIdleReceiverThroughKeepAlive) {
  auto options = impatient;
  options.keep_alive = 10ms;
  auto const both = rig().pair(options);
  soft_fault const dropped("drop-link");
  auto const failure = co_await failure_of(both.near->receive());
  EXPECT_THAT(failure, fails_with(flushed(), "probes the peer"));
  EXPECT_EQ(failure.cause(), completion_code(IBV_WC_RETRY_EXC_ERR));
}

HOSTILE_TEST(KeepAlive, FailsAReceiverConnectedByHandWhosePeerIsGone) {
  // It would wait 9 s for a peer that it had never heard.
  auto const both = rig().pair({.ack_timeout = 70ms});
  co_await exchange_messages(both);
  co_await both.far->close();
  EXPECT_THAT(co_await failure_of(with_timeout(8s, both.near->receive())),
              fails_with(flushed(), "probes the peer"));
}

HOSTILE_TEST(KeepAlive, FailsAReceiverConnectedByHandWhosePeerNeverComes) {
  rig const bench;
  auto const near = std::make_shared<qp>(bench.domain, bench.completions, nullptr, impatient);
  aim(*near, qp(bench.domain, bench.completions));
  EXPECT_THAT(co_await failure_of(near->receive()), fails_with(flushed(), "probes the peer"));
}

HOSTILE_TEST(KeepAlive, LeavesAPeerConnectedByHandTimeToGetReady) {
  rig const bench;
  qp_options const options{.ack_timeout = 100ms, .retries = 1};
  ends const both{std::make_shared<qp>(bench.domain, bench.completions, nullptr, options),
                  std::make_shared<qp>(bench.domain, bench.completions, nullptr, options)};
  aim(*both.near, *both.far);
  EXPECT_EQ((co_await failure_of(with_timeout(1500ms, both.near->receive()))).code(), std::errc::timed_out);
  aim(*both.far, *both.near);
  co_await exchange_messages(both);
}

HOSTILE_TEST(DroppedLink, FailsASendWithAnErrorThatNamesBothEnds) {
  auto const both = rig().pair(impatient);
  soft_fault const dropped("drop-link");
  auto const failure = co_await failure_of(both.near->send("hello", 5));
  EXPECT_THAT(failure, fails_with(completion_code(IBV_WC_RETRY_EXC_ERR), "a send of 5 bytes"));
  for (auto const &end : {both.near, both.far}) {
    std::ostringstream name;
    name << "QP " << std::showbase << std::hex << end->qp_num();
    EXPECT_THAT(failure.what(), testing::HasSubstr(name.str()));
  }
  EXPECT_THAT(failure.what(), testing::ContainsRegex("link is down.*GID.*GID.*MTU 4096"));
}

task<device_event> next_of_type(device_events &events, ibv_event_type type) {
  while (true) {
    auto const next = co_await events.next();
    if (next.type == type) co_return next;
  }
}

HOSTILE_TEST(Port, GoingDownIsAnEventAndFailsAQpThatItOutlasts) {
  rig const bench;
  auto probing = impatient;
  probing.keep_alive = 5ms;
  auto const both = bench.pair(probing);
  device_events events(bench.nic);
  std::optional<error> outcome;
  scope tasks;
  tasks.spawn(keep_error(both.near->recv(both.buffer(64)), outcome));
  co_await sleep_for(1ms);

  soft_fault const down("port-down");
  auto const event = co_await next_of_type(events, IBV_EVENT_PORT_ERR);
  EXPECT_EQ(event.port, 1);
  co_await tasks.join();
  EXPECT_THAT(*outcome, fails_with(flushed(), "the port went down"));
  EXPECT_EQ(outcome->cause(), errc::port_down);
}

HOSTILE_TEST(Port, ComingUpIsAnEventAndNewConnectionsWork) {
  rig const bench;
  device_events events(bench.nic);
  {
    soft_fault const down("port-down");
    co_await next_of_type(events, IBV_EVENT_PORT_ERR);
  }
  auto const event = co_await next_of_type(events, IBV_EVENT_PORT_ACTIVE);
  EXPECT_EQ(event.port, 1);
  co_await exchange_messages(bench.pair());
}

// Flushes more receives into the CQ than it holds, from a QP that the library knows nothing of.
void overrun(rig const &bench) {
  auto *const completions = bench.completions->native_handle();
  auto const count = 4 * static_cast<std::uint32_t>(completions->cqe);
  ibv_qp_init_attr asked{
      .send_cq = completions, .recv_cq = completions, .cap = {1, count, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  auto *const intruder = ibv_create_qp(bench.domain->native_handle(), &asked);
  ASSERT_NE(intruder, nullptr);
  ibv_qp_attr state{.qp_state = IBV_QPS_INIT, .port_num = 1};
  ASSERT_EQ(
      ibv_modify_qp(intruder, &state, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
      0);
  ibv_recv_wr empty{};
  ibv_recv_wr *bad = nullptr;
  for (std::uint32_t posted = 0; posted < count; ++posted)
    ASSERT_EQ(ibv_post_recv(intruder, &empty, &bad), 0);
  state.qp_state = IBV_QPS_ERR;
  ASSERT_EQ(ibv_modify_qp(intruder, &state, IBV_QP_STATE), 0);
  ASSERT_EQ(ibv_destroy_qp(intruder), 0);
}

HOSTILE_TEST(CqOverrun, IsAnEventAndFailsEveryQpOnThatCq) {
  rig const bench;
  auto const both = bench.pair();
  device_events events(bench.nic);
  std::optional<error> outcome;
  scope tasks;
  tasks.spawn(keep_error(both.near->recv(both.buffer(64)), outcome));
  co_await sleep_for(1ms);

  overrun(bench);
  auto const event = co_await next_of_type(events, IBV_EVENT_CQ_ERR);
  EXPECT_EQ(event.subject, bench.completions->native_handle());
  co_await tasks.join();
  EXPECT_THAT(*outcome, fails_with(flushed(), "overran"));
  auto const reason = co_await both.far->closed();
  EXPECT_EQ(reason, errc::device_failed);
  EXPECT_THROW(bench.pair(), error);
}

}  // namespace
}  // namespace hostile
