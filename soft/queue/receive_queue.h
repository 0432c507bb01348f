#pragma once

#include <memory>
#include <vector>

#include "memory/region.h"
#include "os/prefetch.h"

namespace soft {

// The owner's side of the posted receives of one QP, or of an SRQ. A QP's own are guarded by its receive
// CQ; shared ones complete into many CQs, so they have a lock of their own.
class receive_queue {
 public:
  enum class sharing { one_queue_pair, shared };

  receive_queue(protection_domain &domain, std::uint32_t depth, std::uint32_t entries, sharing kind);

  // What a poll needs of a receive, where no initiator reads it.
  struct record {
    std::uint64_t wr_id;
    ibv_sge only;
    std::uint32_t entries;
  };

  template <sharing Kind>
  int post(ibv_recv_wr *request, ibv_recv_wr **bad);

  // Makes room for a datagram beside each slot.
  void admit_datagrams();

  // For a shared queue, under its guard. Fails with EINVAL if more receives than that are outstanding.
  void resize(std::uint32_t depth);
  // Frees the shared slots that a reset QP still claims: an overrun CQ dropped their completions.
  void release_claims(std::uint32_t queue_pair);

  // Whether a sleeping initiator asked to be rung when a receive is posted. Asking clears it.
  bool take_wish() { return is_wanted() && ring_.wanted.exchange(false); }
  bool is_wanted() const { return ring_.wanted.load(std::memory_order_relaxed); }

  record const &record_of(std::uint16_t index) const { return records_[index]; }
  std::span<ibv_sge const> scatter_list(std::uint16_t index) const {
    auto const &kept = records_[index];
    return kept.entries == 1 ? std::span(&kept.only, 1) : segment_.scatter_list(ring_, index, kept.entries);
  }

  shared::datagram const &datagram(std::uint16_t index) const { return segment_.datagram(ring_, index); }

  void release(std::uint16_t slot) { is_shared_ ? release_shared(slot) : release_own(); }
  // The program is likely to post another for it, in a line that the initiator has had since we last did.
  [[gnu::always_inline]] void release_own() {
    ++released_;
    prefetch_to_write(&slots_[foreseen_++ & mask_]);
  }

  shared::offset ring_offset() const { return ring_block_.offset(); }
  shared::receive_ring &ring() const { return ring_; }
  bool is_empty() const { return posted_ == released_; }
  std::uint32_t depth() const { return depth_; }
  std::uint32_t max_entries() const { return max_entries_; }
  spin_lock &shared_guard() { return shared_guard_; }

 private:
  void release_shared(std::uint16_t slot);
  void add_datagrams(std::uint32_t slots);

  heap &heap_;
  shared::segment &segment_;
  heap::block ring_block_;
  shared::receive_ring &ring_;
  heap::block slots_block_;
  heap::block lists_;
  heap::block order_;
  heap::block datagram_table_;
  std::vector<heap::block> datagrams_;
  std::uint32_t slots_used_ = 0;  // the greatest depth so far
  std::uint32_t slots_with_datagrams_ = 0;
  shared::receive_slot *slots_;
  std::unique_ptr<record[]> records_;
  bool is_shared_;
  std::uint32_t mask_;
  std::uint32_t depth_;
  std::uint32_t max_entries_;
  std::uint32_t posted_ = 0;
  std::uint32_t released_ = 0;
  std::uint32_t foreseen_ = 0;  // the first position whose slot has not been prefetched
  spin_lock shared_guard_;
  std::vector<std::uint16_t> free_slots_;
};

template <receive_queue::sharing Kind>
[[gnu::always_inline]] inline int receive_queue::post(ibv_recv_wr *request, ibv_recv_wr **bad) {
  for (; request != nullptr; request = request->next) {
    auto const entries = static_cast<std::uint32_t>(request->num_sge);
    if (entries > max_entries_ || posted_ - released_ == depth_) [[unlikely]] {
      *bad = request;
      return entries > max_entries_ ? EINVAL : ENOMEM;
    }
    auto const position = posted_ & mask_;
    auto const ticket = ++posted_;
    auto index = position;
    if constexpr (Kind == sharing::shared) {
      index = free_slots_.back();
      free_slots_.pop_back();
    }
    auto &slot = slots_[index];
    auto &kept = records_[index];
    kept.wr_id = request->wr_id;
    kept.entries = entries;
    slot.is_ahead = ticket - 1 != released_;
    if (entries == 1) [[likely]] {
      // Field by field, as the program has just stored them: one wide load would wait for those stores.
      auto const &given = *request->sg_list;
      slot.only.addr = kept.only.addr = given.addr;
      slot.only.length = kept.only.length = given.length;
      slot.only.lkey = kept.only.lkey = given.lkey;
    } else {
      auto const list = segment_.scatter_list(ring_, index, entries);
      for (std::uint32_t entry = 0; entry < entries; ++entry) list[entry] = request->sg_list[entry];
    }
    // Both pair with the loads in take_receive().
    slot.state.store(shared::receive_slot::posted(ticket, entries), std::memory_order_release);
    if constexpr (Kind == sharing::shared) {
      order_.as<std::atomic<std::uint64_t>>()[position].store(std::uint64_t{ticket} << 32 | index,
                                                              std::memory_order_release);
    }
  }
  foreseen_ = posted_;
  return 0;
}

}  // namespace soft
