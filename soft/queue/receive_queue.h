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

  // Makes room for a datagram beside each slot.
  void admit_datagrams();

  // For a shared queue, under its guard. Fails with EINVAL if more receives than that are outstanding.
  void resize(std::uint32_t depth);
  // Frees the shared slots that a reset QP still claims: an overrun CQ dropped their completions.
  void release_claims(std::uint32_t queue_pair);

  // Whether a sleeping initiator asked to be rung when a receive is posted. Asking clears it.
  bool take_wish() { return ring_.wanted.load(std::memory_order_relaxed) && ring_.wanted.exchange(false); }

  shared::receive_slot &slot(std::uint16_t index) const { return segment_.slot(ring_, index); }

  std::byte const *datagram(std::uint16_t index) const {
    return reinterpret_cast<std::byte const *>(&segment_.datagram(ring_, index));
  }

  void release(std::uint16_t slot) {
    if (is_shared()) {
      release_shared(slot);
    } else {
      ++released_;
    }
  }

  shared::offset ring_offset() const { return ring_block_.offset(); }
  shared::receive_ring &ring() const { return ring_; }
  std::uint32_t depth() const { return depth_; }
  std::uint32_t max_entries() const { return max_entries_; }
  spin_lock &shared_guard() { return shared_guard_; }

 private:
  bool is_shared() const { return ring_.order != 0; }
  void release_shared(std::uint16_t slot);
  void add_datagrams(std::uint32_t slots);

  heap &heap_;
  shared::segment &segment_;
  heap::block ring_block_;
  shared::receive_ring &ring_;
  heap::block slots_;
  heap::block order_;
  heap::block datagram_table_;
  std::vector<heap::block> datagrams_;
  std::uint32_t slots_used_ = 0;  // the greatest depth so far
  std::uint32_t slots_with_datagrams_ = 0;
  std::uint32_t depth_;
  std::uint32_t max_entries_;
  std::uint32_t posted_ = 0;
  std::uint32_t released_ = 0;
  spin_lock shared_guard_;
  std::vector<std::uint16_t> free_slots_;
};

}  // namespace soft
