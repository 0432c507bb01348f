#include <sys/resource.h>
#include <sys/un.h>

#include <random>

#include "cm/fixture.h"
#include "cm/message.h"
#include "fabric/names.h"
#include "settings/settings.h"
#include "support/process.h"

namespace cm {
namespace {

using soft::cm::message;

std::string door_name(std::uint16_t port) { return "cm/0/106/" + std::to_string(port) + "/0.0.0.0/only"; }

// A stand-in for another process, which writes its messages to this test's own listener by hand.
struct wire : testing::Test {
  soft::descriptor dial() const { return std::move(fabric.dial(door_name(where.port())).value().socket); }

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

  static std::optional<message> hear(soft::descriptor const &link) {
    message heard;
    if (!readable(link.get()) || recv(link.get(), &heard, sizeof heard, 0) != sizeof heard)
      return std::nullopt;
    return heard;
  }

  soft::names const fabric{soft::settings::from_environment().fabric};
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

TEST_F(wire, a_listener_keeps_only_so_many_unread_requests) {
  constexpr std::uint64_t limit = 16384;
  auto const link = dial();
  must(fcntl(link.get(), F_SETFL, 0), "fcntl");
  auto sent = request();
  for (; sent.connection <= limit; ++sent.connection) {
    put(link, sent);
    put(link,
        {.what = message::kind::reject, .reason = soft::cm::refusal::timeout, .connection = sent.connection});
  }
  auto const answer = hear(link).value_or(message{});
  EXPECT_EQ(answer.connection, limit);
  EXPECT_EQ(answer.reason, soft::cm::refusal::no_resources);
}

TEST_F(wire, a_caller_that_finds_no_descriptor_holds_up_nobody_and_is_served_later) {
  support::child server([](support::line &test) {
    channel const own_events;
    auto const own = listen_on(own_events, loopback(AF_INET));
    test.put(local_address(own).port());
    id const first(own_events.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    rlimit usual{};
    must(getrlimit(RLIMIT_NOFILE, &usual), "getrlimit");
    // Not 0, since poll refuses more descriptors than the limit.
    rlimit const none{1, usual.rlim_max};
    must(setrlimit(RLIMIT_NOFILE, &none), "setrlimit");
    test.signal();
    test.wait();
    bool const is_heard = readable(own_events.native->fd);
    must(setrlimit(RLIMIT_NOFILE, &usual), "setrlimit");
    EXPECT_TRUE(is_heard);
    id const second(own_events.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    id const third(own_events.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  });
  where = address(loopback(AF_INET), server.get<std::uint16_t>());
  auto const known = dial();
  auto sent = request();
  put(known, sent);
  server.wait();
  auto const newcomer = dial();
  put(newcomer, sent);
  // The newcomer must be ahead in the server's list of ready sockets.
  EXPECT_FALSE(readable(newcomer.get(), moment));
  ++sent.connection;
  put(known, sent);
  server.signal();
  EXPECT_TRUE(server.passed());
}

constexpr uid_t nobody = 65534;
using AsRootAnotherUser = wire;

TEST_F(AsRootAnotherUser, is_refused_when_it_calls) {
  auto const name =
      "verbena/0/" + soft::settings::from_environment().fabric.name + '/' + door_name(where.port());
  support::child other([&](support::line &) {
    must(setuid(nobody), "setuid");
    // By hand, since the fabric's own dial refuses another user's listener.
    soft::descriptor const link(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    sockaddr_un to{.sun_family = AF_UNIX};
    auto const length = offsetof(sockaddr_un, sun_path) + 1 + name.copy(&to.sun_path[1], name.size());
    must(connect(link.get(), reinterpret_cast<sockaddr *>(&to), static_cast<socklen_t>(length)), "connect");
    auto const sent = request();
    // It fails if the refusal came first.
    send(link.get(), &sent, sizeof sent, MSG_NOSIGNAL);
    EXPECT_TRUE(is_dropped(link));
  });
  EXPECT_TRUE(other.passed());
  EXPECT_TRUE(events.quiet());
}

TEST_F(AsRootAnotherUser, is_told_nothing_when_it_holds_one_of_our_names) {
  listener.reset();
  support::child other([&](support::line &test) {
    must(setuid(nobody), "setuid");
    auto const door = fabric.listen(fabric.claim(door_name(where.port())));
    test.signal();
    ASSERT_TRUE(readable(door.get()));
    soft::descriptor const link(accept(door.get(), nullptr, nullptr));
    EXPECT_TRUE(is_dropped(link));
    EXPECT_FALSE(hear(link));
  });
  other.wait();
  auto const client = request_to(events, where);
  EXPECT_EQ(events.expect(RDMA_CM_EVENT_UNREACHABLE).status, -EACCES);
  EXPECT_TRUE(other.passed());
}

}  // namespace
}  // namespace cm
