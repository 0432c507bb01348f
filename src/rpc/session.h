#pragma once

#include <verbena/event.h>
#include <verbena/scope.h>
#include <verbena/semaphore.h>

#include <deque>
#include <map>
#include <set>

#include "rpc/greeting.h"
#include "rpc/tally.h"

namespace verbena::detail {

// What a server's sessions share. Nothing of it changes while they run, but the event and each loop's own
// tallies.
struct method_table {
  struct entry {
    any_handler handler;
    std::deque<tally> by_loop;
  };

  rpc::client_limits limits;
  std::chrono::milliseconds timeout{};
  std::map<std::uint64_t, entry> methods;
  event stopping;
};

class session;

// A call at its server.
struct call_state {
  call_state(session &of, protocol::message const &asked, tally &into)
      : server(of), request(asked), counted(into, asked.body.size()) {}

  session &server;
  protocol::message const request;
  counted_call counted;
  bool has_slot = false;
  std::errc cancelled{};
  unsigned transfers = 0;  // under way
  fiber *handler = nullptr;
};

// A server's side of one connection, on the loop that drives it. Its reader never waits for the client, so
// that cancellations are heard.
class session {
 public:
  session(channel messages, method_table &table, std::size_t loop_index);

  // Until the client leaves, or the server has stopped and answered it. Every handler has then ended.
  task<void> run();

  void reply(call_state &call, protocol::bytes body);
  // In bulk.cpp.
  task<void> transfer(call_state &call, verb what, local_slice local, std::size_t offset);
  qp &connection() const { return *messages_.qp_ptr(); }

 private:
  task<void> read_requests();
  task<void> drain();
  void start(channel::message &&frame, protocol::message const &request);
  task<void> run_handler(channel::message frame, std::unique_ptr<call_state> call,
                         any_handler const &handler);
  void fail_with_exception(call_state &call);
  void finish(call_state &call);
  void cancel(std::uint32_t id, std::errc reason);
  void release_if_idle(call_state const &call);
  void refuse(std::uint32_t id, protocol::fault cause, std::string_view text);
  void send(protocol::kind what, std::uint32_t id, std::uint8_t detail, protocol::bytes body);
  task<void> enqueue_or_give_up(protocol::head const &head, protocol::bytes body);
  task<void> send_later(protocol::head head, std::optional<std::uint32_t> id, std::vector<std::byte> body);
  task<void> catch_up();

  channel messages_;
  method_table &table_;
  std::size_t const loop_index_;
  std::vector<call_state *> slots_;  // of the calls that have a task
  std::size_t charged_ = 0;
  std::size_t unsent_bytes_ = 0;
  std::multiset<std::optional<std::uint32_t>> unsent_;  // what waits for room: for an answer, its call
  event has_sent_;
  // What is posted must end within the client's grace, and all calls share one send queue.
  static constexpr std::size_t longest_step = std::size_t{4} << 20;
  semaphore postable_{2 * longest_step};
  event has_probed_;
  bool is_probing_ = false;
  std::uint64_t times_full_ = 0;     // of the channel, when it was last probed
  std::chrono::nanoseconds busy_{};  // in handlers, since the reader last let the loop turn
  bool is_stopping_ = false;
  bool is_ending_ = false;
  scope tasks_;
};

}  // namespace verbena::detail
