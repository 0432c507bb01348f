#pragma once

#include <map>

#include "rpc/tally.h"
#include "rpc/transport.h"

namespace verbena::detail {

// What a server's sessions share. While they run, only the event and each loop's own tallies change.
struct method_table {
  struct entry : any_handler {
    std::vector<tally> by_loop;
  };

  rpc::client_limits limits;
  std::chrono::milliseconds timeout{};
  std::map<std::uint64_t, entry> methods;
  event stopping;
};

// A call at its server.
struct incoming_call final : rpc::call {
  incoming_call(session &of, std::uint32_t number, std::array<remote_mr, 2> const &loan)
      : call(of, loan), id(number) {}
  ~incoming_call() { tally::end(count); }

  std::uint32_t const id;
  std::errc cancelled{};
  call_count count;
  unsigned transfers = 0;    // under way
  fiber *handler = nullptr;  // if it has a task
};

// A server's side of one connection, on the loop that drives it.
class session {
 public:
  session(channel opened, method_table &table, std::size_t loop_index)
      : wire_(std::move(opened), table.limits, table.timeout), table_(table), loop_index_(loop_index) {}

  // Until the client leaves, or the server has stopped and answered it. Every handler has then ended.
  task<void> run();

  inline void reply(incoming_call &call, protocol::bytes body);
  task<void> transfer(incoming_call &call, verb what, remote_mr lent, local_slice local, std::size_t offset);
  qp &connection() const { return *wire_.messages.qp_ptr(); }

 private:
  task<void> read_requests();
  task<void> drain();
  void accept(protocol::bytes body);
  inline void start(protocol::head const &head, protocol::bytes request);
  task<void> run_later(incoming_call &call, any_handler const &method, std::vector<std::byte> request);
  void fail_with_exception(incoming_call &call);
  void cancel(std::uint32_t id, std::errc reason);
  void release_if_idle(incoming_call const &call);
  void refuse(std::uint32_t id, protocol::fault cause, std::string_view text);
  task<void> catch_up();

  // What is posted must end within the client's grace, and all calls share one send queue.
  static constexpr std::size_t longest_step = std::size_t{4} << 20;

  transport wire_;
  method_table &table_;
  std::size_t const loop_index_;
  process_mark const mark_;
  std::map<std::uint32_t, incoming_call> running_;  // as tasks, by id
  std::size_t charged_ = 0;                         // by those
  semaphore postable_{2 * longest_step};
  semaphore gate_{1};  // which a call passes to start, and a transfer holds to catch up
  bool is_catching_up_ = false;
  std::optional<clock::time_point> probed_at_;  // until the answer has come
  event has_probed_;
  event over_;                       // once the reader has ended, or the session is cancelled
  std::chrono::nanoseconds busy_{};  // in handlers, since the reader last let the loop turn
  bool came_alone_ = false;          // the last request, in its frame
  bool is_stopping_ = false;
  scope tasks_;
};

}  // namespace verbena::detail
