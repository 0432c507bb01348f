#pragma once

#include "queue/completion_queue.h"

namespace verbena::detail {

class queue_pair;

// What a QP's send and receive queues have in common: operations wait in order for a slot and for room in
// the CQ, and each ends exactly once. All but the interface of operation_queue needs the CQ's right.
class work_queue : public operation_queue, public link {
 public:
  work_queue(queue_pair &owner, completion_queue &completions, side which, std::uint32_t depth)
      : owner_(owner), cq_(completions), side_(which), free_slots_(depth) {}

  side which() const { return side_; }
  completion_queue &completions() const { return cq_; }
  bool is_idle() const { return posted_.empty() && waiting_.empty(); }

  void cancel(operation &cancelled, std::errc reason) final;
  void reclaim(operation &dropped) final;
  void resume(operation &ended) final { cq_.resume(ended); }

  // Posts what is waiting, as far as there is room.
  virtual void flush() = 0;

  // After a failure: makes sure that everything ends. With `closing`, keeps the QP alive until then, and
  // reports to it.
  void settle(bool closing);

 protected:
  // Gets the operation to enqueue(), from whatever thread.
  template <class Self>
  static void submit(Self &self, operation &started) {
    if (self.cq_.is_owned_here()) [[likely]] {
      self.enqueue(started);
    } else {
      self.submit_from_elsewhere(started);
    }
  }
  virtual void enqueue(operation &started) = 0;

  void wait_in_line(operation &started) {
    started.now = operation::stage::waiting;
    waiting_.push_back(started);
    cq_.mark_dirty(*this);
  }

  // How many requests may be posted now. With none, arranges to be flushed when that changes.
  std::uint32_t allowance() {
    auto const most = std::min({free_slots_, cq_.room.left_for(side_), completion_queue::longest_chain});
    return most != 0 || free_slots_ == 0 ? most : make_room();
  }

  // Moves the first `count` waiting operations, which end with `last`, to the posted ones.
  void mark_posted(operation &last, std::uint32_t count) {
    posted_.take(waiting_, last);
    free_slots_ -= count;
    cq_.room.take(side_, count);
  }
  // The device accepted only the first `count` of a chain. Gives the operation that it refused.
  operation &accept_part(std::uint32_t count);

  // `own` is the CQ's owner, which the caller reads once for many.
  static void finish(operation &ended, ibv_wc const &completion, reactor *own) {
    ended.now = operation::stage::ended;
    if (ended.home() == own && own != nullptr) [[likely]] {
      own->push(ended);
    } else {
      ended.end(completion);
    }
  }

  void free_up(std::uint32_t count) {
    free_slots_ += count;
    cq_.room.give_back(side_, count);
    if (!waiting_.empty() || failing_) cq_.mark_dirty(*this);
  }

  void complete_badly(operation &named, ibv_wc const &completion);
  // What flush() does once the QP has failed.
  void flush_failed();
  // Throws unless a raw request can be posted now, and gives how many.
  std::uint32_t raw_allowance();

  // For what only a receive queue has.
  virtual list<operation> *expected() { return nullptr; }
  virtual void stop_expecting() {}
  // Nothing is posted or waiting. Tells whether the device has nothing more to say either.
  virtual bool wind_up() { return true; }

  queue_pair &owner_;
  completion_queue &cq_;
  list<operation> waiting_;
  list<operation> posted_;

 private:
  void submit_from_elsewhere(operation &started);
  std::uint32_t make_room();
  void cancel_now(operation &cancelled, std::errc reason);
  bool holds(operation const *sought, std::uint64_t ticket);
  void end_flushed(operation &flushed);

  side side_;
  bool failing_ = false;
  bool drained_ = false;
  std::uint32_t free_slots_;
  std::shared_ptr<queue_pair> closing_;
};

inline void completion_queue::mark_dirty(work_queue &queue) {
  if (!queue.is_linked()) dirty_[static_cast<std::size_t>(queue.which())].push_back(queue);
}

// Writes the operation's entries, leaving out empty ones, which mlx5 would take for 2 GiB. Gives their count.
inline int write_entries(operation const &source, ibv_sge *into, std::uint64_t longest) {
  auto const entry = [&](void const *data, std::uint64_t length, std::uint32_t lkey) {
    return ibv_sge{reinterpret_cast<std::uintptr_t>(data),
                   static_cast<std::uint32_t>(std::min(length, longest)), lkey};
  };
  if (source.memory != form::list) [[likely]] {
    *into = entry(source.data, source.length, source.lkey);
    return source.length != 0 ? 1 : 0;
  }
  int count = 0;
  for (auto const &part : source.list()) {
    if (part.length() != 0) into[count++] = entry(part.addr(), part.length(), part.lkey());
  }
  return count;
}

}  // namespace verbena::detail
