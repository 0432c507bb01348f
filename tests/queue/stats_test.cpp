#include "support/by_hand.h"

namespace stats_test {

using namespace std::chrono_literals;
using namespace support;
using namespace verbena;

auto counts(queue_stats const &of) {
  return std::array{of.operations, of.bytes, of.failures, of.waits, of.in_flight};
}

TASK_TEST(Stats, CountOperationsBytesFailuresWaitsAndWhatIsInFlight) {
  auto const both = co_await connected({.qp = {.send_depth = 1, .keep_alive = 0ms}});
  auto const target = both.target(100);
  auto const sink = both.far->pd_ptr()->allocate(100);
  co_await both.near->write(target->remote(), both.buffer(100));
  EXPECT_THAT(counts(both.near->stats().send_queue), testing::ElementsAre(1, 100, 0, 0, 0));

  scope stalled;
  stalled.spawn(both.near->send("stalled", 7));
  co_await yield();
  co_await failure_of(with_timeout(2ms, both.near->send("never", 5)));
  EXPECT_THAT(counts(both.near->stats().send_queue), testing::ElementsAre(1, 100, 1, 1, 1));

  co_await both.far->recv(sink);
  co_await stalled.join();
  EXPECT_THAT(counts(both.near->stats().send_queue), testing::ElementsAre(2, 107, 1, 1, 0));
  EXPECT_THAT(counts(both.far->stats().recv_queue), testing::ElementsAre(1, 7, 0, 0, 0));
}

TASK_TEST(PeerAddress, IsWhereTheHandshakeWent) {
  for (auto const means : {via::rdma_cm, via::tcp}) {
    auto door = co_await listen("127.0.0.1:0", {.via = means});
    auto const near = co_await connect(door.address(), {.via = means});
    auto const far = co_await door.accept();
    EXPECT_EQ(near->peer_address(), door.address());
    EXPECT_THAT(far->peer_address(), testing::MatchesRegex(".+:[0-9]+"));
    EXPECT_NE(far->peer_address(), door.address());
  }
  EXPECT_EQ(by_hand().near->peer_address(), "");
}

}  // namespace stats_test
