#pragma once

#include <verbena/semaphore.h>

#include <map>

#include "base/process.h"
#include "rpc/greeting.h"
#include "rpc/outbox.h"
#include "rpc/tally.h"

namespace verbena::detail {

// What a server's sessions share. Nothing of it changes while they run, but the event and each loop's own
// tallies.
struct method_table {
  struct entry {
    any_handler handler;
    std::vector<tally> by_loop;
  };

  rpc::client_limits limits;
  std::chrono::milliseconds timeout{};
  std::map<std::uint64_t, entry> methods;
  event stopping;
};

class session;

// A call at its server.
struct incoming_call final : rpc::call {
  incoming_call(session &of, std::uint32_t number) : server(of), id(number) {}
  ~incoming_call() { tally::end(count); }

  session &server;
  std::uint32_t const id;
  std::errc cancelled{};
  call_count count;
  std::size_t charge = 0;  // while it has a slot
  unsigned transfers = 0;  // under way
  fiber *handler = nullptr;
  std::optional<protocol::loan> lent;
};

// A server's side of one connection, on the loop that drives it. Its reader never waits for the client, so
// that cancellations are heard.
class session {
 public:
  session(channel messages, method_table &table, std::size_t loop_index);

  // Until the client leaves, or the server has stopped and answered it. Every handler has then ended.
  task<void> run();

  inline void reply(incoming_call &call, protocol::bytes body);
  // In bulk.cpp.
  task<void> transfer(incoming_call &call, verb what, local_slice local, std::size_t offset);
  qp &connection() const { return *messages_.qp_ptr(); }

 private:
  task<void> read_requests();
  task<void> wait_until_over();
  task<void> drain();
  void accept(protocol::bytes whole);
  inline void start(protocol::message &request);
  void start_task(protocol::message &request, method_table::entry &method);
  inline bool admit(incoming_call &call, protocol::message &request, method_table::entry &method);
  task<void> run_handler(std::unique_ptr<incoming_call> call, task<void> work);
  void fail_with_exception(incoming_call &call);
  void finish(incoming_call &call);
  void cancel(std::uint32_t id, std::errc reason);
  void release_if_idle(incoming_call const &call);
  void refuse(std::uint32_t id, protocol::fault cause, std::string_view text);
  task<void> catch_up();
  task<void> wait_for_client(task<void> work);

  channel messages_;
  method_table &table_;
  std::size_t const loop_index_;
  std::vector<incoming_call *> slots_;  // of the calls that have a task
  std::size_t charged_ = 0;
  outbox answers_;
  process_mark const mark_;
  // What is posted must end within the client's grace, and all calls share one send queue.
  static constexpr std::size_t longest_step = std::size_t{4} << 20;
  semaphore postable_{2 * longest_step};
  event has_probed_;
  bool is_probing_ = false;
  event over_;                       // once the reader has ended, or the session is cancelled
  std::uint64_t times_full_ = 0;     // of the channel, when it was last probed
  std::chrono::nanoseconds busy_{};  // in handlers, since the reader last let the loop turn
  bool is_stopping_ = false;
  scope tasks_;
};

}  // namespace verbena::detail
