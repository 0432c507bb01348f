#pragma once

#include <verbena/channel.h>
#include <verbena/event.h>
#include <verbena/scope.h>

#include <set>

#include "rpc/protocol.h"

namespace verbena::detail {

// Sends for a reader, which must never wait for its peer. All goes by copy, since a rendezvous would
// hand out a key of the domain that a server's clients share. Messages begin in order, and may pass the later
// parts of a long reply. If it cannot send, it fails the connection.
class outbox {
 public:
  // A peer that leaves more than `limit` bytes untaken, and takes none for `patience`, is dropped.
  explicit outbox(channel &through, std::size_t limit = SIZE_MAX,
                  std::chrono::milliseconds patience = std::chrono::milliseconds::max())
      : messages_(through), limit_(limit), patience_(patience) {}

  [[gnu::always_inline]] void send(protocol::kind what, std::uint32_t id, std::uint8_t detail = 0,
                                   protocol::bytes body = {}) {
    if (size_ != 0 || !messages_.try_enqueue(protocol::head(what, id, detail).encoded(), body)) [[unlikely]]
      keep(what, id, detail, body);
  }

  std::size_t size() const { return size_; }
  bool has_parts_of(std::uint32_t id) const { return in_parts_.contains(id); }
  bool is_full() const { return bytes_ >= limit_; }
  task<void> wait_for_room();
  scope::joining wait_until_empty() { return senders_.join(); }

 private:
  void keep(protocol::kind what, std::uint32_t id, std::uint8_t detail, protocol::bytes body);
  task<void> send_later(protocol::head last, std::uint32_t id, std::vector<std::byte> body);
  task<void> watch();

  channel &messages_;
  std::size_t const limit_;
  std::chrono::milliseconds const patience_;
  std::size_t const longest_part_ = messages_.longest_copied() - protocol::head_size;
  std::multiset<std::uint32_t> in_parts_;
  std::size_t size_ = 0;
  std::size_t bytes_ = 0;
  bool is_watched_ = false;
  event has_sent_;
  scope senders_;
};

}  // namespace verbena::detail
