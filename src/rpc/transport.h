#pragma once

#include <verbena/verbena.h>

#include <deque>

#include "base/errors.h"
#include "base/impl_of.h"
#include "base/scope_exit.h"
#include "queue/qp_impl.h"
#include "rpc/protocol.h"

namespace verbena::detail {

// Either end's messages, in order. Sending never waits, so a reader always hears cancellations. A long
// message is copied in parts, since a rendezvous would hand out a key of the domain that clients share.
class transport {
 public:
  static constexpr channel_options options{.longest = std::size_t{64} << 10};

  // A peer is dropped if it takes nothing for `patience` while it is behind by more than its bytes.
  transport(channel opened, rpc::client_limits const &stated, std::chrono::milliseconds patience)
      : messages(std::move(opened)), limits(stated), patience_(patience) {
    if (messages.limits().longest != options.longest)
      throw error(errc::bad_handshake, "the peer's channel is too narrow for calls");
  }

  // One that `is_alone` will have no company in its frame, and so does not wait for any.
  [[gnu::always_inline]] void send(protocol::head const &head, protocol::bytes body = {},
                                   bool is_alone = false) {
    std::array const words{head.encode()};
    auto const encoded = std::as_bytes(std::span(words));
    if (!backlog_.empty() ||
        !((is_alone && messages.try_send(encoded, body)) || messages.try_enqueue(encoded, body))) [[unlikely]]
      keep(head, body);
  }
  // Leaves the body in `message`. That of a long one is then in `joined`, after parts that mean nothing else.
  [[gnu::always_inline]] protocol::head accept(protocol::bytes &message, std::vector<std::byte> &joined) {
    auto const head = protocol::head::take_from(message);
    if (head.what == protocol::kind::part || !parts_.empty()) [[unlikely]] {
      add_part(message);
      if (head.what != protocol::kind::part) message = joined = std::exchange(parts_, {});
    }
    return head;
  }

  bool is_full() const { return unsent_ >= limits.bytes; }
  task<void> wait_for_room();
  scope::joining wait_until_sent() { return sender_->join(); }
  // For one that will outlive its loop. It must send no more.
  void abandon() { sender_.reset(); }

  channel messages;
  qp::impl &pair = impl_of(*messages.qp_ptr());
  rpc::client_limits const limits;

 private:
  void keep(protocol::head head, protocol::bytes body);
  task<void> send_backlog();
  void add_part(protocol::bytes part);

  std::chrono::milliseconds const patience_;
  std::deque<std::pair<protocol::head, std::vector<std::byte>>> backlog_;
  std::size_t unsent_ = 0;
  std::vector<std::byte> parts_;
  event has_sent_;
  std::optional<scope> sender_{std::in_place};
};

}  // namespace verbena::detail
