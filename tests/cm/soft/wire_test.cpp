#include <random>

#include "cm/fixture.h"
#include "cm/message.h"
#include "fabric/names.h"
#include "settings/settings.h"

namespace cm {
namespace {

using soft::cm::message;

// A stand-in for another process, which writes its messages to this test's own listener by hand.
struct wire : testing::Test {
  soft::descriptor dial() const {
    soft::names const fabric(soft::settings::from_environment().fabric);
    return fabric.dial("cm/106/" + std::to_string(where.port()) + "/::ffff:0.0.0.0/only", SOCK_SEQPACKET);
  }

  message request() {
    auto const both = soft::cm::address::from(where.native());
    return {.port_space = RDMA_PS_TCP, .source = both, .destination = both};
  }

  static void put(soft::descriptor const &link, message const &sent, std::size_t size = sizeof(message)) {
    ASSERT_EQ(send(link.get(), &sent, size, MSG_NOSIGNAL), size);
  }

  static bool is_dropped(soft::descriptor const &link) {
    pollfd state{link.get(), POLLRDHUP, 0};
    return poll(&state, 1, verbs::patience.count()) == 1;
  }

  channel events;
  id listener = listen_on(events, loopback(AF_INET));
  address where = local_address(listener);
};

TEST_F(wire, a_sound_request_arrives_and_one_that_repeats_its_number_ends_the_link) {
  auto const link = dial();
  put(link, request());
  id const server(events.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  put(link, request());
  EXPECT_TRUE(is_dropped(link));
  EXPECT_TRUE(is_withdrawn(server));
}

TEST_F(wire, another_version_or_a_value_out_of_range_ends_the_link) {
  using change = void (*)(message &);
  for (change const spoil : std::initializer_list<change>{
           [](message &sent) { ++sent.version; },
           [](message &sent) { sent.what = message::kind{200}; },
           [](message &sent) { sent.what = message::kind::reject; },
           [](message &sent) { sent.offer.qp_number = 1 << 24; },
           [](message &sent) { sent.offer.retry_count = 8; },
           [](message &sent) { sent.offer.mtu = 0; },
       }) {
    auto const link = dial();
    auto sent = request();
    spoil(sent);
    put(link, sent);
    EXPECT_TRUE(is_dropped(link));
  }
  EXPECT_TRUE(events.quiet());
}

TEST_F(wire, a_short_message_ends_the_link) {
  auto const link = dial();
  put(link, request(), sizeof(message) - 1);
  EXPECT_TRUE(is_dropped(link));
  EXPECT_TRUE(events.quiet());
}

TEST_F(wire, messages_in_any_order_end_an_accepted_connection_exactly_once) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    auto link = dial();
    put(link, request());
    id const server(events.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    rdma_conn_param granted{};
    bool const is_accepted = random() % 2 == 0;
    if (is_accepted) must(rdma_accept(server.get(), &granted), "rdma_accept");
    for (int step = 0; step < 4; ++step) {
      message sent{.what = static_cast<message::kind>(1 + random() % 5)};
      if (sent.what == message::kind::reject) sent.reason = soft::cm::refusal::by_program;
      put(link, sent);
    }
    shutdown(link.get(), SHUT_WR);
    ASSERT_TRUE(is_dropped(link));
    int endings = 0;
    while (readable(events.native->fd, 0ms)) {
      auto const type = events.take()->event;
      if (type == RDMA_CM_EVENT_REJECTED || type == RDMA_CM_EVENT_DISCONNECTED) ++endings;
    }
    ASSERT_EQ(endings, is_accepted ? 1 : 0) << "in round " << round;
  }
}

}  // namespace
}  // namespace cm
