#pragma once

#include <vector>

#include "memory/region.h"

namespace soft {

// The owner's side of the posted receives of one QP, or of an SRQ. A QP's own are guarded by its receive
// CQ; shared ones complete into many CQs, so they have a lock of their own.
class receive_queue {
 public:
  enum class sharing { one_queue_pair, shared };

  receive_queue(protection_domain &domain, std::uint32_t depth, std::uint32_t entries, sharing kind);

  int post(ibv_recv_wr *request, ibv_recv_wr **bad);

  // Whether a sleeping initiator asked to be rung when a receive is posted. Asking clears it.
  bool take_wish() { return ring_.wanted.load(std::memory_order_relaxed) && ring_.wanted.exchange(false); }

  // The receive that a completion ends. Null for the second completion of one receive, which arises when
  // an initiator dies just after writing the first.
  shared::receive_slot *find(shared::completion::fields const &about) const {
    auto &slot = segment_.slot(ring_, about.slot);
    auto const ticket = is_shared() ? shared::receive_slot::ticket_of(slot.state) : released_ + 1;
    return ticket == about.ticket ? &slot : nullptr;
  }

  void release(shared::completion::fields const &about) {
    if (find(about) == nullptr) return;
    if (is_shared()) {
      release_shared(about.slot);
    } else {
      ++released_;
    }
  }

  // Calls `flush(slot, ticket)` for each receive that a failed QP must give back. No initiator is on it.
  template <class Flush>
  void for_each_abandoned(std::uint32_t index, shared::queue_pair &failed, Flush flush) {
    if (!is_shared()) {
      for (auto next = ring_.taken.exchange(posted_); next != posted_; ++next)
        flush(next & ring_.mask, next + 1);
    } else if (failed.receiving.exchange(false)) {
      for (std::uint32_t slot = 0; slot < depth_; ++slot) {
        auto const state = segment_.slot(ring_, slot).state.load();
        if (shared::receive_slot::claimant_of(state) == index + 1)
          flush(slot, shared::receive_slot::ticket_of(state));
      }
    }
  }

  // Forgets a QP's own receives.
  void clear() { ring_.taken = released_ = posted_; }

  shared::offset ring_offset() const { return ring_block_.offset(); }
  shared::receive_ring &ring() const { return ring_; }
  std::uint32_t depth() const { return depth_; }
  std::uint32_t max_entries() const { return max_entries_; }
  spin_lock &shared_guard() { return shared_guard_; }

 private:
  bool is_shared() const { return ring_.order != 0; }
  void release_shared(std::uint16_t slot);

  shared::segment &segment_;
  heap::block ring_block_;
  shared::receive_ring &ring_;
  heap::block slots_;
  heap::block order_;
  std::uint32_t depth_;
  std::uint32_t max_entries_;
  std::uint32_t posted_ = 0;
  std::uint32_t released_ = 0;
  spin_lock shared_guard_;
  std::vector<std::uint16_t> free_slots_;
};

}  // namespace soft
