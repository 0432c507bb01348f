#include <unistd.h>

#include <fstream>
#include <list>

#include "fixture.h"

namespace channels {
namespace {

task<pair> opened_with(std::shared_ptr<verbena::srq> shared) {
  auto const ends = co_await support::connected({}, {.srq = shared});
  // The hello comes before its channel is opened.
  auto [near, far] = co_await when_all(channel::open(ends.near), after_a_moment(channel::open(ends.far)));
  co_return pair{std::move(near), std::move(far)};
}

TASK_TEST_NEEDING(srqs, OnAnSrq, EachChannelGetsItsOwnMessagesOfEverySize) {
  auto const shared = std::make_shared<verbena::srq>(support::new_domain(), 4);
  auto one = co_await opened_with(shared);
  auto two = co_await opened_with(shared);
  EXPECT_EQ(one.near.limits().small, 4096U);
  for (std::size_t const size : {std::size_t{0}, std::size_t{100}, std::size_t{9000}, large}) {
    co_await when_all(carry(one.near, one.far, size, 1), carry(two.near, two.far, size, 2),
                      carry(one.far, one.near, size, 3));
  }
  auto const [closed, end] = co_await when_all(one.near.close(), next_text(one.far));
  EXPECT_EQ(end, "(the end)");
  co_await carry(two.near, two.far, 5);
}

TASK_TEST_NEEDING(srqs, OnAnSrq, AChannelThatNobodyReadsHoldsUpNoOther) {
  auto const shared = std::make_shared<verbena::srq>(support::new_domain(),
                                                     verbena::srq_options{.depth = 1, .held_limit = 1});
  auto unread = co_await opened_with(shared);
  auto other = co_await opened_with(shared);
  co_await fill_window(unread.near);
  co_await carry(other.near, other.far, 5);
  co_await empty_window(unread.far);
}

TASK_TEST_NEEDING(srqs, OnAnSrq, HellosThatNobodyHasAnsweredHoldUpNoChannel) {
  auto const shared = std::make_shared<verbena::srq>(support::new_domain(), 1);
  auto open = co_await opened_with(shared);
  auto const early = co_await support::connected({}, {.srq = shared});
  co_await early.near->send("x", 1);
  co_await carry(open.near, open.far, 5);
}

TASK_TEST_NEEDING(srqs, OnAnSrq, APeerThatLeavesIsHeardAfterItsMessages) {
  auto ends = co_await opened_with(std::make_shared<verbena::srq>(support::new_domain(), 4));
  co_await ends.near.send("last");
  EXPECT_EQ(co_await code_of(ends.far.recv(std::span<std::byte>())), errc::too_long);
  co_await ends.near.qp_ptr()->close();
  EXPECT_EQ(co_await next_text(ends.far), "last");
  EXPECT_EQ(co_await code_of(ends.far.recv()), errc::peer_lost);
}

TASK_TEST_NEEDING(srqs, OnAnSrq, AChannelThatHasFailedOrGoneLeavesNoFrameBehind) {
  for (bool const is_dropped : {false, true}) {
    auto const shared = std::make_shared<verbena::srq>(support::new_domain(), 8);
    std::optional ends(co_await opened_with(shared));
    EXPECT_EQ(co_await code_of(with_timeout(1ms, shared->receive())), timed_out);
    auto const bare = ends->near.qp_ptr();
    verbena::scope strays;
    for (int count = 0; count < 6; ++count) strays.spawn(verbena::as_result(bare->send("no frame", 8)));
    auto const drop = [&]() -> task<void> {
      bare->flush();
      if (is_dropped) static_cast<void>(channel(std::move(ends->far)));
      co_return;
    };
    strays.spawn(drop());
    co_await strays.join();
    EXPECT_EQ(co_await code_of(with_timeout(a_moment, shared->receive())), timed_out);
  }
}

TASK_TEST_NEEDING(srqs, OnAnSrq, AChannelWorksUnderAPoller) {
  auto const shared = std::make_shared<verbena::srq>(support::new_domain(), 4);
  auto const completions = std::make_shared<verbena::cq>(shared->pd_ptr()->device_ptr());
  verbena::cq_poller const poller(completions);
  auto const connection = co_await support::connected({}, {.cq = completions, .srq = shared});
  auto ends = co_await opened_on(connection, {.small = 64}, {});
  auto const expect_stream = [&]() -> task<void> {
    for (unsigned number = 0; number < 50; ++number)
      co_await expect_noise(ends.far, size_in_stream(number), number);
  };
  co_await when_all(send_stream(ends.near, 50), expect_stream());
  co_await carry(ends.far, ends.near, large);
  co_await ends.near.close();
  EXPECT_EQ(co_await next_text(ends.far), "(the end)");
}

std::size_t resident_bytes() {
  std::size_t size = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * static_cast<std::size_t>(getpagesize());
}

// Each end is a channel, with its QP and its share of the device.
TEST(SoftScale, FiveThousandIdleChannelsOnAnSrqTakeUnder32KibEach) {
  constexpr std::size_t count = 5000;
  auto const open_all = []() -> task<std::size_t> {
    auto const shared = std::make_shared<verbena::srq>(support::new_domain());
    verbena::connection_options const both{.srq = shared, .qp = {.keep_alive = 0ms}};
    auto listener = co_await verbena::listen("127.0.0.1:0", both);
    std::list<pair> all;
    auto const before = resident_bytes();
    while (2 * all.size() != count) {
      support::ends ends;
      ends.near = co_await verbena::connect(listener.address(), both);
      ends.far = co_await listener.accept();
      all.push_back(co_await opened_on(ends, {}, {}));
      co_await carry(all.back().near, all.back().far, 3000);
      co_await carry(all.back().far, all.back().near, 3000);
    }
    co_return (resident_bytes() - before) / count;
  };
  auto const each = verbena::run(open_all());
  std::cout << each << " bytes for each\n";
  EXPECT_LT(each, 32 * support::kib);
}

}  // namespace
}  // namespace channels
