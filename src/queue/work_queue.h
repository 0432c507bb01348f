#pragma once

#include "queue/completion_queue.h"

namespace verbena::detail {

class queue_pair;

// What a QP's send and receive queues have in common: operations wait in order for a slot and for room in
// the CQ, and each ends exactly once. All but the interface of operation_queue needs the CQ's right.
// The way to the device is in posting.h, and the ways to fail are in work_queue.cpp.
class work_queue : public operation_queue, public link {
 public:
  work_queue(queue_pair &owner, completion_queue &completions, side which, std::uint32_t depth,
             std::uint64_t longest_message);

  side which() const { return side_; }
  completion_queue &completions() const { return cq_; }
  bool is_idle() const { return posted_.empty() && waiting.empty(); }
  operation *oldest_posted() const { return posted_.empty() ? nullptr : &posted_.front(); }

  void cancel(operation &cancelled, std::errc reason) final;
  void reclaim(operation &dropped) final;
  void resume(operation &ended) final { cq_.resume(ended); }

  // Gets an operation in line, from whatever thread.
  void submit(operation &started);

  // Takes a receive that has succeeded out of the queue, and tells nobody. It still has its room in the CQ.
  [[gnu::always_inline]] void retire_receive(operation &filled) {
    filled.leave_list();
    filled.now = operation::stage::ended;
    free_slots(1);
  }

  // Posts what is waiting, as far as there is room.
  virtual void flush() = 0;

  // After a failure: makes sure that everything ends. With `closing`, keeps the QP alive until then, and
  // reports to it.
  void settle(bool closing);

 protected:
  // What a post gave: an errno, and how many requests the device accepted before it.
  struct refusal {
    static constexpr int not_yet = -1;  // The first must wait for a completion.

    int number = 0;
    std::uint32_t accepted = 0;
  };

  template <side Which>
  bool launch_on(operation &started, reactor &home);
  virtual void enqueue(operation &started) = 0;

  void wait_in_line(operation &started) {
    undo_run();
    started.now = operation::stage::waiting;
    waiting.push_back(started);
    cq_.mark_dirty(*this);
  }

  // Has those of a run wait like any others. Whatever else changes the line does this first.
  void undo_run() {
    if (last_of_run == nullptr) return;
    last_of_run = nullptr;
    for (auto &each : waiting) each.now = operation::stage::waiting;
  }
  // Posts a run whole, if there is one and it may go. Otherwise leaves whatever is in line waiting.
  template <side Which>
  bool post_run();

  // How many requests may be posted now. With none, arranges to be flushed when that changes.
  std::uint32_t allowance() {
    auto const most = std::min({free_slots_, cq_.room.left_for(side_), completion_queue::longest_chain});
    return most != 0 || free_slots_ == 0 ? most : make_room();
  }

  // Whether a request could be posted now, with none ahead of it in any queue of the CQ.
  template <side Which>
  bool is_clear() const;
  template <side Which>
  bool may_post() const;
  // For such a request. Gives an errno.
  template <side Which>
  int post_single(operation &started);
  template <side Which>
  bool post_behind(operation &started);
  [[gnu::noinline]] bool join_line(operation &started);
  // The rare ends of that: the device refused, or had other news first.
  [[gnu::noinline]] bool wait_refused(operation &started, int number);
  [[gnu::noinline]] bool wait_after(operation &started, int count, ibv_wc const &completion);

  // Posts up to `most` of the waiting operations, of which there is one at least.
  template <side Which>
  refusal post_chain(std::uint32_t most);
  template <side Which, class Request>
  void post_raw(Request const *next, Request *&bad);

  // The device accepted only the first `count` of a chain. Gives the operation that it refused.
  operation &accept_part(std::uint32_t count);
  // Fails that one, and lets those behind it go on.
  virtual void refuse(refusal outcome) = 0;
  // Makes sure that such a part will complete.
  virtual void close_chain() {}

  void finish(operation &ended, ibv_wc const &completion) {
    ended.now = operation::stage::ended;
    if (auto *const own = cq_.owner(); ended.is_at_home && own != nullptr) [[likely]] {
      own->push(ended);
    } else {
      ended.end(completion);
    }
  }

  [[gnu::always_inline]] void free_slots(std::uint32_t count) {
    free_slots_ += count;
    if (!VERBENA_DETAIL_LIKELY(waiting.empty() && !failing_)) cq_.mark_dirty(*this);
  }
  [[gnu::always_inline]] void free_up(std::uint32_t count, side which) {
    cq_.room.give_back(which, count);
    free_slots(count);
  }

  void complete_badly(operation &named, ibv_wc const &completion);
  // What flush() does once the QP has failed.
  void flush_failed();

  // For what only a receive queue has.
  virtual list<operation> *expected() { return nullptr; }
  virtual void stop_expecting() {}
  // Nothing is posted or waiting. Tells whether the device has nothing more to say either.
  virtual bool wind_up() { return true; }

  queue_pair &owner_;
  completion_queue &cq_;
  list<operation> posted_;

 private:
  template <side Which>
  int post(ibv_send_wr &first, ibv_send_wr *&bad);
  template <side Which>
  bool post_alone(operation &started, reactor &loop);

  void wait_posted(operation &started, side which) {
    started.now = operation::stage::posted;
    posted_.push_back(started);
    take_up(1, which);
  }
  void take_up(std::uint32_t count, side which) {
    free_slots_ -= count;
    cq_.room.take(which, count);
  }
  // Moves the first `count` waiting operations, which end with `last`, to the posted ones.
  void mark_posted(operation &last, std::uint32_t count, side which) {
    posted_.take(waiting, last);
    take_up(count, which);
  }
  static refusal count_accepted(int number, ibv_send_wr const &first, ibv_send_wr const *bad);
  refusal post_custom();
  // Writes a list's entries, and gives the place after them.
  ibv_sge *gather(operation &listed, ibv_sge *into) const;
  // Throws unless a raw request can be posted now, and gives how many.
  std::uint32_t raw_allowance();
  std::uint32_t make_room();
  void cancel_now(operation &cancelled, std::errc reason);
  bool holds(operation const *sought, std::uint64_t ticket);
  bool has_ended(operation &asked);
  void end_flushed(operation &flushed);

  ibv_qp *const handle_;  // which the queue stops using before it can be destroyed
  side side_;
  bool failing_ = false;
  bool drained_ = false;
  std::uint32_t free_slots_;
  std::shared_ptr<queue_pair> closing_;
};

inline void completion_queue::mark_dirty(work_queue &queue) {
  if (queue.is_linked()) return;
  dirty_[index(queue.which())].push_back(queue);
  has_unposted_ = true;
}

}  // namespace verbena::detail
