#pragma once

#include <span>

#include "os/clock.h"
#include "shm/segment.h"

// Taking a receive and completing it. No step waits for another process, and none is left for others to
// finish, so an initiator that stops between any two holds up nobody.
namespace soft::shm {

struct completion {
  [[gnu::always_inline]] constexpr std::uint64_t state(std::uint32_t arrival) const {
    return std::uint64_t{arrival} << 32 | flags << 24 | opcode << 16 | status << 8 | form |
           receive_slot::done;
  }

  std::uint32_t status = IBV_WC_SUCCESS;
  std::uint32_t opcode = IBV_WC_RECV;
  std::uint32_t flags = 0;
  std::uint64_t form = 0;  // where its message is
};

// The next receive of a QP. It is not taken until claim() says so, and may be torn until then.
class next_receive {
 public:
  // False if none is posted.
  bool find(segment &host, queue_pair &target, connection_attributes const &about) {
    target_ = &target;
    if (about.shared != 0) return find_shared(host, *host.find(&header::shared_queues, about.shared));
    slot = &host.at<receive_slot>(about.slots + (target.taken & about.mask) * sizeof(receive_slot));
    auto const state = slot->state.load();
    if ((state & receive_slot::posted) == 0) return false;
    entries_ = state >> 8 & 0xff;
    if (entries_ == 1) list_[0] = slot->only;
    if (entries_ > 1) read_list(host, slot->list);
    return true;
  }

  std::span<ibv_sge const> list() const { return {list_.data(), entries_}; }
  offset place() const { return place_; }
  shared_slot *shared() const { return queue_ != nullptr ? static_cast<shared_slot *>(slot) : nullptr; }

  // The claim names us, so that the owner finds the receive if we are killed.
  bool claim(node_id self, std::uint32_t queue_pair) const {
    if (queue_ == nullptr) return true;
    auto expected = shared_slot::unclaimed(ticket_);
    if (!shared()->claim.compare_exchange_strong(expected, shared_slot::claimed(self, queue_pair)))
      return false;
    move_on(*queue_, ticket_ - 1);
    return true;
  }

  // Whether taking it left the SRQ below its limit.
  bool trips_limit() const {
    if (queue_ == nullptr || queue_->posted - ticket_ >= queue_->limit) return false;
    return queue_->limit_reached = true;
  }

  void complete(completion result, completion_queue const &into, bool keeps_times) const {
    if (queue_ == nullptr) target_->taken.store(target_->taken + 1, std::memory_order_relaxed);
    finish(*target_, *slot, place_, result, into, keeps_times);
  }

  // `place` is a shared slot's, or 0.
  static void finish(queue_pair &target, receive_slot &ended, offset place, completion result,
                     completion_queue const &into, bool keeps_times) {
    if (keeps_times) {
      (place != 0 ? static_cast<shared_slot &>(ended).arrival_time : ended.time) = device_clock::now();
      result.form |= receive_slot::timed;
    }
    // Pairs with the load in receive_queue::take().
    ended.state.store(result.state(into.arrived), std::memory_order_release);
    if (place == 0) return;
    auto top = target.completed.load();
    do {
      static_cast<shared_slot &>(ended).next = static_cast<offset>(top >> 32);
    } while (!target.completed.compare_exchange_weak(top, std::uint64_t{place} << 32 | receive_slot::done));
  }

  receive_slot *slot = nullptr;

 private:
  static void move_on(shared_queue &queue, std::uint32_t from) {
    queue.taken.compare_exchange_strong(from, from + 1);
  }

  bool find_shared(segment &host, shared_queue &queue) {
    queue_ = &queue;
    for (std::uint32_t taken = 0; (taken = queue.taken) != queue.posted; move_on(queue, taken)) {
      place_ = host.at<std::atomic<offset>>(queue.order + (taken & queue.mask) * sizeof(offset));
      auto &found = host.at<shared_slot>(place_);
      ticket_ = taken + 1;
      if (found.claim != shared_slot::unclaimed(ticket_)) continue;
      slot = &found;
      entries_ = found.entries;
      list_[0] = found.first.load();
      if (entries_ > 1) read_list(host, found.all);
      return true;
    }
    return false;
  }

  void read_list(segment &host, offset place) {
    entries_ = std::min<std::size_t>(entries_, max_entries);
    auto const *const entries = &host.at<racy<ibv_sge>>(place);
    for (std::size_t index = 0; index < entries_; ++index) list_[index] = entries[index].load();
  }

  queue_pair *target_ = nullptr;
  shared_queue *queue_ = nullptr;
  offset place_ = 0;
  std::uint32_t ticket_ = 0;
  std::size_t entries_ = 0;
  std::array<ibv_sge, max_entries> list_;
};

// Counts completions that have been published, and gives the new total. It is also the barrier between
// publishing them and asking whether the owner watches or sleeps.
[[gnu::always_inline]] inline std::uint32_t count_arrivals(completion_queue &at, std::uint32_t count) {
  auto const total = at.arrived += count;
#ifndef __x86_64__
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
  return total;
}

}  // namespace soft::shm
