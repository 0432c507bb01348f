#include <verbena/result.h>

#include "base/errors.h"
#include "connect/handshake.h"
#include "connect/negotiation.h"
#include "connect/tcp_socket.h"
#include "connect/transport.h"

// The two roles of the TCP handshake.
namespace verbena::detail {
namespace {

class tcp_link final : public control_link {
 public:
  explicit tcp_link(tcp_socket socket) : socket_(std::move(socket)) {}

  task<void> wait() override {
    std::uint8_t word = 0;
    co_await socket_.read(std::span(&word, 1));
    co_yield fail_with(meaning_of(handshake::signal{word}));
  }

  void part(std::error_code reason) override {
    auto const word = static_cast<std::uint8_t>(reason == errc::closed ? handshake::signal::closed
                                                                       : handshake::signal::failed);
    socket_.try_write({&word, 1});
    // A forked child may hold the descriptor too.
    shutdown(socket_.fd(), SHUT_RDWR);
  }

 private:
  error meaning_of(handshake::signal heard) const {
    auto const peer = socket_.peer_address().text();
    if (heard == handshake::signal::closed)
      return failure(errc::peer_closed, "the peer at {} closed the connection", peer);
    if (heard == handshake::signal::failed)
      return failure(errc::peer_lost, "the QP of the peer at {} failed", peer);
    return failure(errc::peer_lost, "the peer at {} went away without closing: its process may have ended",
                   peer);
  }

  tcp_socket socket_;
};

// The first `count` bytes are there already.
task<void> read_all(tcp_socket const &socket, std::span<std::uint8_t> into, char const *part,
                    std::size_t count = 0) {
  count += co_await socket.read(into.subspan(count));
  if (count != into.size()) {
    throw failure(errc::bad_handshake,
                  "the handshake is truncated: it ended after {} of the {} bytes of its {}", count,
                  into.size(), part);
  }
}

task<handshake::offer> read_offer(tcp_socket const &socket, handshake::kind expected) {
  // Byte by byte, so that a foreign client which says little and waits is told at once.
  std::array<std::uint8_t, handshake::header_size> head{};
  std::size_t count = 0;
  while (count < handshake::magic_size) {
    if (co_await socket.read(std::span(head).subspan(count, 1)) == 0) break;
    handshake::check_magic(std::span(head).first(++count));
  }
  co_await read_all(socket, head, "header", count);
  auto const header = handshake::parse_header(head);
  std::vector<std::uint8_t> body(header.body_size);
  co_await read_all(socket, body, "body");
  if (header.what == handshake::kind::refusal)
    throw failure(errc::rejected, "the peer refused, saying {:?}", std::string(body.begin(), body.end()));
  if (header.what != expected)
    throw failure(errc::bad_handshake, "the handshake is foreign: its messages are out of order");
  co_return handshake::parse_offer(body);
}

// Chooses our end of the route, and says what it is.
handshake::offer make_offer(negotiation &ours, tcp_socket const &socket, setup const &options) {
  auto const attributes = ours.port().port_attributes();
  auto &way = ours.way;
  way.gid_index = options.gid_index_for(ours.port(), socket.local_address());
  way.routing_header =
      attributes.link_layer == IBV_LINK_LAYER_ETHERNET || (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
  return {attributes.link_layer,
          way.mtu,
          way.outgoing_reads,
          way.incoming_reads,
          ours.pair().address(way.gid_index),
          {},
          impl_of(ours.port()).soft_fabric()};
}

void agree(negotiation &ours, handshake::offer const &own, handshake::offer const &theirs) {
  if (theirs.soft_fabric != own.soft_fabric) {
    throw failure(errc::bad_handshake, "{}",
                  theirs.soft_fabric != 0 && own.soft_fabric != 0
                      ? "the two ends' soft devices are on different fabrics: give both the same --fabric, "
                        "and between containers a shared "
                        "folder as `verbena run --fabric-dir`; no fabric spans hosts"
                      : "only one end is on the soft device: start both with `verbena run`, or neither");
  }
  if ((theirs.link_layer == IBV_LINK_LAYER_ETHERNET) != (own.link_layer == IBV_LINK_LAYER_ETHERNET)) {
    throw failure(errc::bad_handshake,
                  "one end's port is Ethernet and the other's InfiniBand: choose a device with "
                  "connection_options::device");
  }
  ours.way.peer = theirs.address;
  ours.way.routing_header |= theirs.address.gid.global.subnet_prefix != own.address.gid.global.subnet_prefix;
  ours.narrow(theirs.mtu, theirs.incoming_reads, theirs.outgoing_reads);
}

class pending_tcp_connection final : public pending_connection {
 public:
  explicit pending_tcp_connection(tcp_socket socket)
      : pending_connection(socket.peer_address()), socket_(std::move(socket)) {}

  task<std::shared_ptr<qp>> admit(setup const &options) override {
    auto theirs = co_await read_offer(socket_, handshake::kind::request);
    auto const on = on_our_account([&] { return options.device_for(socket_.local_address()); });
    auto const chosen = co_await options.cq_of_next_loop(on);
    auto ours = on_our_account([&] { return negotiation(options, on, chosen); });
    auto own = on_our_account([&] { return make_offer(ours, socket_, options); });
    agree(ours, own, theirs);
    own.user_data = co_await ours.show_request(address, std::move(theirs.user_data));
    commit();
    ours.go_live(address);
    co_await socket_.write(handshake::encode(handshake::kind::reply, own));
    // Until this comes, the client's QP may not be able to receive.
    std::uint8_t word = 0;
    co_await read_all(socket_, std::span(&word, 1), "confirmation");
    if (word != static_cast<std::uint8_t>(handshake::signal::ready)) {
      throw failure(errc::bad_handshake, "the handshake is foreign: its confirmation is the byte {:#04x}",
                    word);
    }
    co_return ours.finish(std::make_unique<tcp_link>(std::move(socket_)));
  }

  void refuse(std::string_view reason) override { socket_.try_write(handshake::encode_refusal(reason)); }

 private:
  tcp_socket socket_;
};

class tcp_acceptor final : public acceptor {
 public:
  explicit tcp_acceptor(socket_address const &local) : socket_(tcp_socket::listen_on(local)) {}
  // A forked child's copy of the descriptor would keep the port listening.
  ~tcp_acceptor() override { shutdown(socket_.fd(), SHUT_RDWR); }

  socket_address address() const override { return socket_.local_address(); }
  task<std::unique_ptr<pending_connection>> next() override {
    auto client = co_await socket_.accept();
    co_return std::make_unique<pending_tcp_connection>(std::move(client));
  }

 private:
  tcp_socket socket_;
};

}  // namespace

task<std::shared_ptr<qp>> connect_over_tcp(socket_address address, setup const &options) {
  auto socket = co_await tcp_socket::connect_to(address);
  negotiation ours(options, options.device_for(socket.local_address()));
  auto own = make_offer(ours, socket, options);
  own.user_data = options.user_data;
  // A listener that has refused and hung up fails this write, and its reason is still there to be read.
  static_cast<void>(co_await as_result(socket.write(handshake::encode(handshake::kind::request, own))));
  auto theirs = co_await read_offer(socket, handshake::kind::reply);
  agree(ours, own, theirs);
  co_await ours.show_reply(std::move(theirs.user_data));
  ours.go_live(address);
  co_await socket.write(std::vector(1, static_cast<std::uint8_t>(handshake::signal::ready)));
  co_return ours.finish(std::make_unique<tcp_link>(std::move(socket)));
}

std::unique_ptr<acceptor> listen_over_tcp(socket_address const &address) {
  return std::make_unique<tcp_acceptor>(address);
}

}  // namespace verbena::detail
