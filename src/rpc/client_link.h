#pragma once

#include <verbena/rpc/client.h>
#include <verbena/scope.h>

#include "loop/pooled_task.h"
#include "rpc/greeting.h"

namespace verbena::detail {

// Counts for as long as it lives. A shared_ptr would, but with a locked instruction each way.
class use {
 public:
  explicit use(unsigned &count) : count_(++count) {}
  use(use const &) = delete;
  ~use() { --count_; }

 private:
  unsigned &count_;
};

// One connection of a client's, on that client's loop. A call has a slot until the server's last word on it,
// though its caller may have left: so the slots are what the server has in flight.
class client_link {
 public:
  // Why a call failed, as far as trying it again goes.
  enum class setback : std::uint8_t { final, did_not_run, lost };

  // It spawns into `tasks` until it has ended.
  client_link(greeted opened, scope &tasks);

  bool takes_calls() const { return takes_calls_; }
  bool is_unused() const { return tasks_ == nullptr && users_ == 0 && late_notices_ == 0; }
  pooled_task<> exchange(outgoing_call &asked, setback &why);
  // Resumes each caller itself, so that the calls which they make next share a frame.
  task<void> read_replies();
  // Fails the calls that have no answer, and closes the connection.
  void end(error const &cause, setback so_far);

 private:
  class pending;
  struct slot {
    std::uint32_t id;
    std::size_t charge = 0;  // 0 while it is free
    pending *caller = nullptr;
  };

  task<void> lend(pending &call, protocol::head &head);
  task<void> wait_for_release(pending &call);
  // Gives a caller whose call this has ended.
  pending *accept(channel::message &&frame);
  void accept_failure(pending &call, protocol::fault cause, std::string_view text);
  void take_slot(pending &caller);
  void admit_waiting();
  void free(slot &done);
  // Behind all that has been enqueued.
  void notify(protocol::head const &head);

  channel messages_;
  rpc::client_limits const limits_;
  std::size_t const least_charge_;
  bool const has_windows_;
  scope *tasks_;
  std::size_t room_;  // of `limits_.bytes`
  list<waiter> waiting_for_room_;
  unsigned users_ = 0;  // calls, and the reader
  unsigned late_notices_ = 0;
  std::vector<slot> slots_;
  std::vector<std::uint32_t> free_slots_;
  bool takes_calls_ = true;
};

}  // namespace verbena::detail
