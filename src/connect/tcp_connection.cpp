#include "connect/tcp_connection.h"

#include <fmt/format.h>

#include "async/errors.h"
#include "async/inside.h"
#include "connect/handshake.h"
#include "connect/tether.h"

namespace verbena::detail {
namespace {

class tcp_tether final : public tether, watcher {
 public:
  tcp_tether(queue_pair &pair, tcp_socket socket) : tether(pair), socket_(std::move(socket)) {}
  ~tcp_tether() override { watcher::stop(); }

 private:
  void arrive() override { watcher::start(socket_.fd(), interest::readable); }
  void leave() override {
    watcher::stop();
    tether::leave();
  }

  void part(std::error_code reason) override {
    auto const word = static_cast<std::uint8_t>(reason == errc::closed ? handshake::signal::closed
                                                                       : handshake::signal::failed);
    socket_.try_write({&word, 1});
    // A forked child may hold the descriptor too.
    shutdown(socket_.fd(), SHUT_RDWR);
  }

  void run() override {
    handshake::signal word{};
    if (recv(socket_.fd(), &word, 1, 0) < 0 && (errno == EAGAIN || errno == EINTR)) return;
    watcher::stop();
    auto const peer = socket_.peer_address().text();
    peer_left(word == handshake::signal::closed
                  ? failure(errc::peer_closed, "the peer at {} closed the connection", peer)
              : word == handshake::signal::failed
                  ? failure(errc::peer_lost, "the QP of the peer at {} failed", peer)
                  : failure(errc::peer_lost,
                            "the peer at {} went away without closing: its process may have ended", peer));
  }

  tcp_socket socket_;
};

task<void> read_all(tcp_socket const &socket, std::span<std::uint8_t> into, char const *part) {
  if (auto const count = co_await socket.read(into); count != into.size()) {
    throw failure(errc::bad_handshake,
                  "the handshake is truncated: it ended after {} of the {} bytes of its {}", count,
                  into.size(), part);
  }
}

task<handshake::offer> read_offer(tcp_socket const &socket, handshake::kind expected) {
  // Byte by byte, so that a foreign client which says little and waits is told at once.
  std::array<std::uint8_t, handshake::header_size> head{};
  std::size_t count = 0;
  while (count < head.size()) {
    auto const wanted =
        std::span(head).subspan(count, count < handshake::magic_size ? 1 : head.size() - count);
    auto const got = co_await socket.read(wanted);
    count += got;
    handshake::check_magic(std::span(head).first(count));
    if (got < wanted.size()) {
      throw failure(errc::bad_handshake,
                    "the handshake is truncated: it ended after {} of the {} bytes of its header", count,
                    head.size());
    }
  }
  auto const header = handshake::parse_header(head);
  std::vector<std::uint8_t> body(header.body_size);
  co_await read_all(socket, body, "body");
  if (header.what == handshake::kind::refusal)
    throw failure(errc::rejected, "the peer refused, saying {:?}", std::string(body.begin(), body.end()));
  if (header.what != expected)
    throw failure(errc::bad_handshake, "the handshake is foreign: its messages are out of order");
  co_return handshake::parse_offer(body);
}

// One end's QP, and what it can offer.
class negotiation {
 public:
  negotiation(tcp_socket const &socket, setup const &options) {
    auto const local = socket.local_address();
    pair_ = options.make_qp(options.domain_for(local));
    auto const &port = *pair_->pd_ptr()->device_ptr();
    auto const attributes = port.port_attributes();
    way_ = inside::of(*pair_).widest_route();
    way_.gid_index = options.gid_index_for(port, local);
    way_.routing_header =
        attributes.link_layer == IBV_LINK_LAYER_ETHERNET || (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
    own_ = {attributes.link_layer,
            way_.mtu,
            way_.outgoing_reads,
            way_.incoming_reads,
            inside::of(*pair_).address(way_.gid_index),
            options.user_data};
  }

  handshake::offer const &own() const { return own_; }

  void agree(handshake::offer theirs) {
    if ((theirs.link_layer == IBV_LINK_LAYER_ETHERNET) != (own_.link_layer == IBV_LINK_LAYER_ETHERNET)) {
      throw failure(errc::bad_handshake,
                    "one end's port is Ethernet and the other's InfiniBand: choose a device with "
                    "connection_options::device");
    }
    way_.peer = theirs.address;
    way_.mtu = std::min(way_.mtu, theirs.mtu);
    way_.outgoing_reads = std::min(way_.outgoing_reads, theirs.incoming_reads);
    way_.incoming_reads = std::min(way_.incoming_reads, theirs.outgoing_reads);
    way_.routing_header |= theirs.address.gid.global.subnet_prefix != own_.address.gid.global.subnet_prefix;
    inside::of(*pair_).move_to_rtr(way_);
    inside::of(*pair_).move_to_rts();
    pair_->user_data() = std::move(theirs.user_data);
  }

  std::shared_ptr<qp> finish(tcp_socket socket) {
    auto &pair = inside::of(*pair_);
    pair.host(std::make_unique<tcp_tether>(pair, std::move(socket)));
    pair.start_keep_alive(default_keep_alive);
    return std::move(pair_);
  }

 private:
  std::shared_ptr<qp> pair_;
  route way_;
  handshake::offer own_;
};

}  // namespace

task<std::shared_ptr<qp>> connect_over_tcp(socket_address address, setup const &options) {
  auto socket = co_await tcp_socket::connect_to(address);
  negotiation ours(socket, options);
  co_await socket.write(handshake::encode(handshake::kind::request, ours.own()));
  ours.agree(co_await read_offer(socket, handshake::kind::reply));
  co_await socket.write(std::vector(1, static_cast<std::uint8_t>(handshake::signal::ready)));
  co_return ours.finish(std::move(socket));
}

task<std::shared_ptr<qp>> accept_over_tcp(tcp_socket &client, setup const &options) {
  auto theirs = co_await read_offer(client, handshake::kind::request);
  std::optional<negotiation> ours;
  try {
    ours.emplace(client, options);
  } catch (error const &cause) {
    throw own_failure{cause};
  }
  ours->agree(std::move(theirs));
  co_await client.write(handshake::encode(handshake::kind::reply, ours->own()));
  // Until this comes, the client's QP may not be able to receive.
  std::uint8_t word = 0;
  co_await read_all(client, std::span(&word, 1), "confirmation");
  if (word != static_cast<std::uint8_t>(handshake::signal::ready)) {
    throw failure(errc::bad_handshake, "the handshake is foreign: its confirmation is the byte {:#04x}",
                  word);
  }
  co_return ours->finish(std::move(client));
}

void refuse_over_tcp(tcp_socket const &client, std::string_view reason) {
  client.try_write(handshake::encode_refusal(reason));
}

}  // namespace verbena::detail
