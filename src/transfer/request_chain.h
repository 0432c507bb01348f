#pragma once

#include "transfer/posting.h"

namespace verbena::detail {

// Plain requests of one send queue that are awaited as one: a batch, or the pieces of a transfer. They are
// linked once, so that running them again does almost nothing for each.
class request_chain {
 public:
  // A `fair` one has two steps queued at most, and others' requests go between. Otherwise all are queued at
  // once.
  request_chain(std::shared_ptr<qp::impl> through, bool is_fair, std::string name);

  // Adds a copy, on that memory. A read or write becomes several if it is longer than the port's messages.
  void add(request const &model, local_slice const &local, std::uint64_t remote_offset,
           bool is_fenced = false);
  void clear();

  std::span<request> requests() { return requests_; }
  qp::impl &pair() const { return *pair_; }
  // How many of the first had succeeded when the last run ended.
  std::size_t completed() const { return completed_; }
  // Throws EBUSY during a run. Whoever changes a request calls this first.
  void unlink_for_change();

  // From anywhere. Cancelling stops the posting, and waits for what is posted.
  static pooled_task<> run(std::shared_ptr<request_chain> self, bool is_claimed = false);

 private:
  class flight;

  void link();

  std::shared_ptr<qp::impl> const pair_;
  bool const is_fair_;
  std::string const name_;
  std::vector<request> requests_;
  std::vector<std::uint64_t> bytes_by_step_;  // empty unless they are linked
  std::size_t step_ = 0;
  std::size_t completed_ = 0;
  bool has_fence_ = false;
  std::atomic<bool> is_running_ = false;
};

}  // namespace verbena::detail
