#pragma once

#include <verbena/rpc/client.h>

#include <map>

#include "rpc/tally.h"
#include "rpc/transport.h"

namespace verbena::detail {

// One connection of a client's, on that client's loop. A call has a slot until the server's last word on it,
// though its caller may have left: so the slots are what the server has in flight.
class client_link : public std::enable_shared_from_this<client_link> {
 public:
  client_link(channel opened, rpc::client_limits const &limits);

  bool takes_calls() const { return takes_calls_ && !wire_.pair.has_failed(); }
  bool has_ended() const { return has_ended_; }
  // Sends a call without bulk data, if there is room. Tells whether it did.
  [[gnu::always_inline]] bool try_send(outgoing_call &call) {
    if (!takes_calls() || call.request.size() > wire_.limits.longest || charge_for(call) > room_)
      return false;
    room_ -= charge_for(call);
    send(call, call.request);
    return true;
  }
  // Sends a call unless it has been, and waits for its answer. However this ends, its grants are revoked.
  task<void> exchange(outgoing_call &call);
  // For a call whose caller waits no longer.
  void leave(outgoing_call &call);
  // Resumes each caller itself, so that the calls which they make next share a frame.
  static task<void> read_replies(std::shared_ptr<client_link> self);
  // Fails the calls that have no answer, and closes the connection.
  void end(error const &cause, outgoing_call::setback kind);

 private:
  // Those of `into` and `from`.
  static constexpr std::array rights{access::remote_write, access::remote_read};
  using stage = outgoing_call::stage;
  using setback = outgoing_call::setback;
  struct slot {
    std::uint32_t id;        // of its call, or of its next: its index, and how often it has been used
    std::size_t charge = 0;  // 0 while it is free
    outgoing_call *caller = nullptr;
    bool is_cancelled = false;
  };
  // One range of bulk memory. Where a grant would cost a registration, the server gets a copy of a short one.
  struct loan {
    grant lent;
    pooled_buffer copy;
    // Only what the server changes goes back, since other calls may fill the rest.
    std::vector<std::byte> before;
  };

  std::size_t charge_for(outgoing_call const &call) const {
    return std::max(call.request.size(), least_charge_);
  }
  slot &slot_of(std::uint32_t id) { return slots_[id % protocol::most_calls]; }
  void give_room(std::size_t bytes) { waiting_ != 0 ? shared_room_.release(bytes) : void(room_ += bytes); }
  task<void> take_room(std::size_t bytes);
  inline void send(outgoing_call &call, protocol::bytes body);
  task<void> lend_and_send(outgoing_call &call, std::array<loan, 2> &loans);
  void cancel(outgoing_call &call, std::errc reason);
  inline void accept(protocol::bytes body);
  void accept_failure(outgoing_call &call, protocol::fault cause, protocol::bytes text);

  reactor &home_ = reactor::required();
  transport wire_;
  std::size_t const least_charge_;
  // Of the server's limit of bytes. While calls wait for that, it is all in `shared_room_`.
  std::size_t room_;
  semaphore shared_room_{0};
  std::size_t waiting_ = 0;
  std::vector<slot> slots_;
  std::vector<std::uint32_t> free_slots_;
  std::array<buffer_pool, 2> copies_;
  std::multimap<std::uint32_t, pooled_buffer> abandoned_;  // by id: copies that the server may still touch
  bool takes_calls_ = true;
  bool has_ended_ = false;
};

// The call has its room.
[[gnu::always_inline]] inline void client_link::send(outgoing_call &call, protocol::bytes body) {
  if (free_slots_.empty()) [[unlikely]]
    free_slots_.push_back(slots_.emplace_back(slot{static_cast<std::uint32_t>(slots_.size())}).id);
  auto &own = slot_of(free_slots_.back());
  wire_.send(
      {protocol::kind::request, own.id, body.size() != call.request.size(), call.method, call.types.hash},
      body, free_slots_.size() == slots_.size());
  free_slots_.pop_back();
  own = {own.id, charge_for(call), &call};
  call.id = own.id;
  call.now = stage::sent;
}

}  // namespace verbena::detail
