#pragma once

#include <array>
#include <cassert>

#include "datapath/cq_credits.h"
#include "datapath/work_queue.h"

namespace verbena::detail {

// The one completer, and the round that ties a CQ's queues together. All but what says so needs the owner.
//
//   post_pending()   gives each queue's pending requests to the device, as one chain
//   poll()           moves what has completed to `ended`, and runs nobody
//   resume_ended()   resumes their callers
class completion_queue : public cq_head {
 public:
  static constexpr int most_at_once = 32;

  virtual bool is_owned_here() const = 0;

  void mark_dirty(work_queue &queue) { cq_head::mark_dirty(queue, queue.which == side::receives); }

  VERBENA_DETAIL_INLINE void post_pending() {
    while (auto *const next = first_dirty_) {
      first_dirty_ = std::exchange(next->next_dirty, next);
      static_cast<work_queue *>(next)->post();
    }
  }

  // Gives how many completions it took.
  template <int Room>
  VERBENA_DETAIL_INLINE int poll(int most = Room) {
    assert(is_owned_here());
    std::array<ibv_wc, Room> completions;
    int const count = ibv_poll_cq(polled_, most, completions.data());
    if (count <= 0) [[unlikely]] {
      if (count < 0) give_up("poll", -count);
      return 0;
    }
    auto const *each = completions.data();
    auto left = count;
    do {
      auto &named = *reinterpret_cast<request *>(each->wr_id);
      queue_of(named).complete(named, *each, *this);
      ++each;
    } while (Room != 1 && --left != 0);
    return count;
  }
  // Until one comes.
  void spin(unsigned polls);
  void poll_all() {
    while (poll<most_at_once>() != 0) {
    }
  }

  VERBENA_DETAIL_INLINE void resume_ended() {
    while (!ended.empty()) ended.pop_terminated(ended.front()).resume_caller();
  }

  // In drain.cpp. Has the queue's deadlines checked every millisecond or so, until it has none.
  void watch(work_queue &queue);
  void check_deadlines();
  bool has_deadlines() const { return !watched_.empty(); }
  // A round that resumes nobody, for an owner that is blocked until a request has ended.
  void turn_while_blocked();

  // Takes credits back from queues that are idle. Tells whether none that it saw was busy.
  bool recall_credits(side which, std::size_t most_busy);

  // From any thread.
  cq_credits credits;

  // That of the library's coroutines which stay with the CQ from owner to owner. None is ever cancelled.
  fiber background;

  std::array<list<borrower>, 2> borrowers;  // by side
  bool counts_senders = false;              // as borrowers, even with no more than their shares

 protected:
  completion_queue(ibv_cq &handle, cq_credits::limits const &sizes)
      : credits(handle, sizes), polled_(&handle) {}
  virtual ~completion_queue() = default;

  // The CQ can no longer be trusted.
  virtual void give_up(char const *doing, int number) = 0;
  virtual void start_ticking() = 0;
  virtual void serve_other_threads() = 0;
  void stop_polling();
  void forget_all_work() {
    ended.clear();
    first_dirty_ = nullptr;
  }

 private:
  ibv_cq *polled_;
  list<watched> watched_;
};

// The last request of a chain is signalled, and its completion retires those before it.
template <bool IsShared>
VERBENA_DETAIL_INLINE inline int work_queue::ring_doorbell(request &first, request &last) {
  last.next = nullptr;
  auto *const receives = reinterpret_cast<ibv_recv_wr *>(static_cast<ibv_send_wr *>(&first));
  auto **const refused = reinterpret_cast<ibv_recv_wr **>(&refused_);
  if (IsShared) return ibv_post_srq_recv(srq_, receives, refused);
  if (which == side::receives) return ibv_post_recv(qp_, receives, refused);
  last.send_flags |= IBV_SEND_SIGNALED;
  return ibv_post_send(qp_, &first, &refused_);
}

VERBENA_DETAIL_INLINE inline void work_queue::post_all(request &first, request &last) {
  if (int const number = ring_doorbell(first, last); number != 0) [[unlikely]]
    return post_after_refusal(number);
  pending_.clear();
  posted_.push_back<true>(first, last);
}

VERBENA_DETAIL_INLINE inline void work_queue::post() {
  assert(cq_->is_owned_here());
  if (queued_ - retired_ >= window_) [[unlikely]]
    return post_what_fits();
  post_all(pending_.front(), pending_.back());
}

// While its CQ lists it, an open window says that something is pending.
VERBENA_DETAIL_INLINE inline void work_queue::post_now(request *added) {
  if (added != nullptr) admit(*added);
  if (!pending_.empty()) is_dirty() ? post_what_fits() : post();
}

VERBENA_DETAIL_INLINE inline void work_queue::complete(request &named, ibv_wc const &report,
                                                       completion_queue &from) {
  if (report.status != IBV_WC_SUCCESS || window_ == 0) [[unlikely]]
    return complete_slowly(named, report, from);
  retire(named, report, from);
}

VERBENA_DETAIL_INLINE inline void work_queue::retire(request &last, ibv_wc const &report,
                                                     completion_queue &from) {
  if (last.keeps_completion) {
    bytes_arrived_ += report.byte_len;
    last.completion = report;
  }
  retired_ = last.number;
  from.ended.push_terminated(posted_.pop_terminated(last), last);
}

}  // namespace verbena::detail
