#include <cstdio>

#include "connect/fixture.h"

namespace connecting {

WAY_SUITE(PlainPeer, cm_ipv4, cm_ipv6);

// programs/plain_peer.c, which checks our user data and our message, and then disconnects.
class plain_peer {
 public:
  explicit plain_peer(std::string const &arguments)
      : output_(popen(("'" VERBENA_PLAIN_PEER "' " + arguments).c_str(), "re")) {}
  plain_peer(plain_peer const &) = delete;
  ~plain_peer() { passed(); }

  std::uint16_t port() const {
    std::uint16_t printed = 0;
    return std::fscanf(output_, "%hu", &printed) == 1 ? printed : 0;
  }
  bool passed() { return output_ != nullptr && pclose(std::exchange(output_, nullptr)) == 0; }

 private:
  FILE *output_;
};

static task<void> talk_to_c(qp_ptr peer, std::size_t padded_to) {
  EXPECT_EQ(peer->user_data(), bytes_of("from C", padded_to));
  std::array<char, 5> answer{};
  co_await peer->send("ping", 5);
  co_await peer->recv(answer.data(), answer.size());
  EXPECT_STREQ(answer.data(), "pong");
  EXPECT_EQ(co_await peer->closed(), errc::peer_closed);
  // Its rdma_disconnect waits for our answer, which needs the loop.
  co_await peer->close();
}

WAY_TEST(PlainPeer, CanBeTheClient) {
  auto const greeting = bytes_of("from Verbena");
  auto server = co_await way.listen({.user_data = greeting});
  host_and_service const where(server.address());
  plain_peer program("client " + where.host + ' ' + where.service);
  auto const peer = co_await server.accept();
  co_await talk_to_c(peer, connection_options::max_cm_request_data);
  EXPECT_TRUE(program.passed());
}

WAY_TEST(PlainPeer, CanBeTheServer) {
  auto const greeting = bytes_of("from Verbena");
  plain_peer program(way.is_ipv6 ? "server :: 0" : "server 0.0.0.0 0");
  auto const peer = co_await way.connect(program.port(), {.user_data = greeting});
  co_await talk_to_c(peer, connection_options::max_cm_reply_data);
  EXPECT_TRUE(program.passed());
}

}  // namespace connecting
