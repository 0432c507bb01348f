#pragma once

#include <verbena/channel.h>
#include <verbena/event.h>
#include <verbena/scope.h>

#include <list>

#include "rpc/protocol.h"

namespace verbena::detail {

// Sends in order for a reader, which must never wait for its peer. All goes by copy, since a rendezvous would
// hand out a key of the domain that a server's clients share. If it cannot send, it fails the connection.
class outbox {
 public:
  // A peer that leaves more than `limit` bytes untaken for `patience` is dropped.
  explicit outbox(channel &through, std::size_t limit = SIZE_MAX,
                  std::chrono::milliseconds patience = std::chrono::hours(1))
      : messages_(through), limit_(limit), patience_(patience) {}

  [[gnu::always_inline]] void send(protocol::kind what, std::uint32_t id, std::uint8_t detail = 0,
                                   protocol::bytes body = {}) {
    if (!unsent_.empty() || !messages_.try_enqueue(protocol::head(what, id, detail).encoded(), body))
        [[unlikely]]
      keep(what, id, detail, body);
  }

  std::size_t size() const { return unsent_.size(); }
  bool is_full() const { return bytes_ >= limit_; }
  task<void> wait_for_room();
  scope::joining wait_until_empty() { return sender_.join(); }

 private:
  struct entry {
    protocol::head head;
    protocol::head of_parts;
    std::vector<std::byte> body;
  };

  void keep(protocol::kind what, std::uint32_t id, std::uint8_t detail, protocol::bytes body);
  task<void> send_all();

  channel &messages_;
  std::size_t const limit_;
  std::chrono::milliseconds const patience_;
  std::list<entry> unsent_;
  std::size_t bytes_ = 0;
  event has_sent_;
  scope sender_;
};

}  // namespace verbena::detail
