#pragma once

#include <verbena/rpc/client.h>

#include "loop/pooled_task.h"
#include "loop/reactor.h"
#include "rpc/greeting.h"
#include "rpc/outbox.h"

namespace verbena::detail {

// One connection of a client's, on that client's loop. A call has a slot until the server's last word on it,
// though its caller may have left: so the slots are what the server has in flight.
class client_link : public std::enable_shared_from_this<client_link> {
 public:
  explicit client_link(greeted opened);

  bool takes_calls() const { return takes_calls_; }
  bool has_ended() const { return !notices_; }
  // Sends a call without bulk data, if that needs no wait. Tells whether it did.
  inline bool try_send(outgoing_call &call);
  // Sends a call unless it has been, and waits for its answer. However this ends, its grants are revoked.
  pooled_task<> exchange(outgoing_call &call);
  // For a call whose caller waits no longer.
  void leave(outgoing_call &call);
  // Resumes each caller itself, so that the calls which they make next share a frame.
  static task<void> read_replies(std::shared_ptr<client_link> self);
  // Fails the calls that have no answer, and closes the connection.
  void end(error const &cause, outgoing_call::setback kind);

 private:
  using stage = outgoing_call::stage;
  using setback = outgoing_call::setback;
  struct slot {
    std::uint32_t id;        // of its call, or of its next
    std::size_t charge = 0;  // 0 while it is free
    outgoing_call *caller = nullptr;
  };

  std::size_t charge_for(outgoing_call const &call) const {
    return std::max(call.request.size(), least_charge_);
  }
  inline slot &next_slot();
  inline void seat(outgoing_call &call, slot &next);
  inline void free(slot &done);
  void admit_waiting();
  task<void> send(outgoing_call &call, std::vector<grant> &grants);
  void give_up(outgoing_call &call, std::errc reason);
  inline void accept(protocol::bytes whole);
  void accept_notice(outgoing_call &call, protocol::bytes whole);

  reactor &home_ = reactor::required();
  channel messages_;
  rpc::client_limits const limits_;
  std::size_t const least_charge_;
  std::size_t room_;  // of `limits_.bytes`
  list<waiter> waiting_for_room_;
  std::vector<slot> slots_;
  std::vector<std::uint32_t> free_slots_;
  std::optional<outbox> notices_;
  bool takes_calls_ = true;
};

inline client_link::slot &client_link::next_slot() {
  if (free_slots_.empty()) [[unlikely]] {
    free_slots_.push_back(static_cast<std::uint32_t>(slots_.size()));
    slots_.push_back({free_slots_.back() + protocol::most_calls});
  }
  return slots_[free_slots_.back()];
}

inline void client_link::seat(outgoing_call &call, slot &next) {
  free_slots_.pop_back();
  room_ -= next.charge = charge_for(call);
  next.caller = &call;
  call.id = next.id;
  call.now = stage::seated;
}

[[gnu::always_inline]] inline bool client_link::try_send(outgoing_call &call) {
  if (!takes_calls_ || !waiting_for_room_.empty() || charge_for(call) > room_ ||
      call.request.size() > limits_.longest)
    return false;
  auto &next = next_slot();
  protocol::head const head(protocol::kind::request, next.id, 0, call.method, call.types.hash);
  if (!messages_.try_enqueue(head.encoded(), call.request)) return false;
  seat(call, next);
  call.now = stage::sent;
  return true;
}

}  // namespace verbena::detail
