#pragma once

#include <memory>
#include <span>

#include "device/hostility.h"
#include "os/likely.h"
#include "queue/completion_channel.h"
#include "queue/completion_writer.h"
#include "queue/conversation.h"

namespace soft {

class queue_pair;

// Two rings behind one poll. Receive completions come from peers, through shared memory. Send
// completions come from our own posts and stay private, so no cache line has writers in two processes.
class completion_queue : public child, public extensible<ibv_cq, ibv_cq_ex> {
 public:
  struct send_completion {
    std::uint64_t wr_id;
    queue_pair *source;
    std::uint32_t sequence;  // polling it frees the send queue up to here
    std::uint32_t length;
    ibv_wc_status status;
    ibv_wc_opcode opcode;
  };

  completion_queue(soft::context &owner, int entries, void *user_context, completion_channel *events,
                   bool keeps_times);
  ~completion_queue() override;

  // The commonest cases each have a function, so that none pays for the registers of another.
  [[gnu::always_inline]] int poll(int most, ibv_wc *into) {
    if (distraction::any() || most <= 0) [[unlikely]]
      return poll_with_care(most, into);
    if (lull.is_due()) return poll_after_reply(most, into);
    return poll_as(may_have_receives(), most, into);
  }
  // Polls one entry into `cursor`.
  int advance_cursor();
  void arm(bool solicited_only);
  void resize(int entries);

  // The caller holds `guard`. Tells whether the entry found room.
  bool add(send_completion const &entry) {
    if (!push(entry)) return false;
    if (!hostility::is_on() || !conceal_newest()) wake(entry.status != IBV_WC_SUCCESS);
    return true;
  }
  // The same, without chaos.
  [[gnu::always_inline]] bool add_success(send_completion const &entry) {
    if (!push(entry)) [[unlikely]]
      return false;
    if (ring_.armed.load() == shared::arming::any) [[unlikely]]
      wake(false);
    return true;
  }

  // Returns once every entry so far is whole, even that of an initiator which was killed over it.
  void wait_for_writers();

  // Removes a QP's unpolled completions, as mlx5 does on a reset. The caller holds `guard`.
  void erase(queue_pair &source);

  shared::offset ring_offset() const { return ring_block_.offset(); }
  bool has_overrun() const { return ring_.overrun; }
  bool looks_empty() const { return !has_sends() && !may_have_receives(); }

  // Raises what an initiator left for us.
  void relay_events();
  void send_event() const;

  // Shows the completions that chaos or a hold kept back.
  void reveal();
  // One tick of chaos.
  void stir();

  // Guards this CQ, and each send or receive queue that completes into it.
  spin_lock guard;
  unacknowledged completion_events;
  soft::lull lull;

  // Where the extended interface stands.
  struct {
    spin_lock held;  // from ibv_start_poll to ibv_end_poll
    ibv_wc entry{};
    std::uint64_t time = 0;
  } cursor;

 private:
  void allocate(int entries);
  shared::completion &receive_at(std::uint32_t position) const { return receives_[position & mask_]; }
  [[gnu::always_inline]] bool is_published(std::uint32_t position) const {
    return receive_at(position).stamp.load() == position + 1;
  }

  // Counts the peers' entries by looking at the one that would fill the CQ, not at their cache line.
  [[gnu::always_inline]] bool has_room(std::uint32_t sends) const {
    auto const left = capacity_ - sends;
    return SOFT_LIKELY(left != 0 &&
                       !is_published(receives_head_.load(std::memory_order_relaxed) + left - 1) &&
                       !ring_.overrun.load(std::memory_order_relaxed));
  }

  [[gnu::always_inline]] bool push(send_completion const &entry) {
    auto const tail = sends_tail_.load(std::memory_order_relaxed);
    if (!has_room(tail - sends_head_.load(std::memory_order_relaxed))) [[unlikely]] {
      ring_.overrun = true;
      return false;
    }
    sends_[tail & mask_] = entry;
    // The lock orders the entry; a poll only reads this to skip the lock.
    sends_tail_.store(tail + 1, std::memory_order_relaxed);
    if (keeps_times_) [[unlikely]]
      stamp_time(tail);
    return true;
  }
  [[gnu::noinline]] void wake(bool urgent) {
    if (disarm(ring_, urgent)) send_event();
  }

  // These take no lock, so that a polling thread does not starve a posting one.
  [[gnu::always_inline]] bool has_sends() const {
    return sends_head_.load(std::memory_order_relaxed) != sends_tail_.load(std::memory_order_relaxed);
  }
  // It errs towards "yes": the head that it reads is never newer than the entry, and a resize shows in the
  // second look.
  [[gnu::always_inline]] bool may_have_receives() const {
    auto const head = receives_head_.load();
    auto const *const next = next_receive_.load();
    // Whoever fills this entry takes the next line too, on some CPUs, and a poll must look there.
    __builtin_prefetch(next + 1);
    return static_cast<std::int32_t>(next->stamp.load() - head) > 0 || next != next_receive_.load();
  }
  [[gnu::always_inline]] int poll_as(bool has_receives, int most, ibv_wc *into) {
    if (!has_receives) return has_sends() ? poll_sends(most, into) : 0;
    if (has_sends()) return poll_with_care(most, into);
    return most == 1 ? poll_one_receive(into) : poll_receives(most, into);
  }
  int poll_after_reply(int most, ibv_wc *into);
  template <class Take>
  int poll_with(Take take_some);
  int poll_with_care(int most, ibv_wc *into);
  int poll_sends(int most, ibv_wc *into);
  int poll_one_receive(ibv_wc *into);
  int poll_receives(int most, ibv_wc *into);
  static void hand_out(send_completion const &entry, ibv_wc &into);
  void set_head(std::uint32_t position);
  std::size_t take(std::span<ibv_wc> into);
  std::size_t take_in_turns(std::span<ibv_wc> into);
  void stamp_time(std::uint32_t position);
  std::size_t take_sends(std::span<ibv_wc> into);
  std::size_t take_receives(std::span<ibv_wc> into);
  bool conceal_newest();
  void reveal_locked();

  soft::scheduler &scheduler_;
  use<completion_channel> channel_;
  heap::block ring_block_;
  shared::completion_ring &ring_;
  heap::block receives_block_;
  shared::completion *receives_ = nullptr;
  std::atomic<std::uint32_t> receives_head_ = 0;  // the ring's, where no initiator reads it
  std::atomic<shared::completion *> next_receive_ = nullptr;
  std::unique_ptr<send_completion[]> sends_;
  std::unique_ptr<std::uint64_t[]> send_times_;  // null unless the CQ keeps times
  std::atomic<std::uint32_t> sends_head_ = 0;
  std::atomic<std::uint32_t> sends_tail_ = 0;
  std::uint32_t mask_ = 0;
  std::uint32_t capacity_ = 0;
  std::uint32_t lead_ = 0;       // how far ahead a poll prefetches receives
  std::uint32_t concealed_ = 0;  // the newest send completions, which trail under chaos
  std::atomic<bool> overrun_reported_ = false;
  bool keeps_times_;
  heap::block receive_times_;
  // What was waiting when the two rings last competed for a poll, and has not come out yet.
  std::size_t sends_due_ = 0;
  std::size_t receives_due_ = 0;
  quota counted_{node().cq_count, device_limits().cqs};
  quota pinned_;
};

}  // namespace soft
