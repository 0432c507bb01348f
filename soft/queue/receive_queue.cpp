#include "queue/receive_queue.h"

#include <algorithm>
#include <bit>

namespace soft {

receive_queue::receive_queue(protection_domain &domain, std::uint32_t depth, std::uint32_t entries,
                             sharing kind)
    : segment_(domain.node().segment),
      ring_block_(domain.node().heap.allocate(sizeof(shared::receive_ring))),
      ring_(*ring_block_.as<shared::receive_ring>()),
      depth_(depth),
      max_entries_(std::max(entries, 1U)) {
  // A slot's head and first entry never straddle two cache lines.
  constexpr std::size_t unit = sizeof(shared::receive_slot) + sizeof(ibv_sge);
  auto const size = sizeof(shared::receive_slot) + max_entries_ * sizeof(ibv_sge);
  auto const stride = (size + unit - 1) / unit * unit;
  std::size_t const count = std::bit_ceil(depth);
  slots_ = domain.node().heap.allocate(count * stride);
  ring_.slots = slots_.offset();
  ring_.stride = static_cast<std::uint32_t>(stride);
  ring_.mask = static_cast<std::uint32_t>(count - 1);
  ring_.domain = domain.serial();
  if (kind == sharing::shared) {
    order_ = domain.node().heap.allocate(count * sizeof(std::uint64_t));
    ring_.order = order_.offset();
    for (auto slot = depth; slot != 0; --slot) free_slots_.push_back(static_cast<std::uint16_t>(slot - 1));
  }
}

void receive_queue::admit_datagrams(heap &from) {
  std::scoped_lock const lock(shared_guard_);
  if (ring_.datagrams != 0) return;
  datagrams_ = from.allocate((std::size_t{ring_.mask} + 1) * sizeof(shared::datagram));
  ring_.datagrams = datagrams_.offset();
}

int receive_queue::post(ibv_recv_wr *request, ibv_recv_wr **bad) {
  for (; request != nullptr; request = request->next) {
    auto const entries = static_cast<std::uint32_t>(request->num_sge);
    if (entries > max_entries_ || posted_ - released_ == depth_) [[unlikely]] {
      *bad = request;
      return entries > max_entries_ ? EINVAL : ENOMEM;
    }
    auto const position = posted_++ & ring_.mask;
    auto index = position;
    if (is_shared()) {
      index = free_slots_.back();
      free_slots_.pop_back();
    }
    auto &slot = segment_.slot(ring_, index);
    slot.wr_id = request->wr_id;
    for (std::uint32_t entry = 0; entry < entries; ++entry) slot.entries()[entry] = request->sg_list[entry];
    // Both pair with the loads in take_receive().
    slot.state.store(shared::receive_slot::posted(posted_, entries), std::memory_order_release);
    if (is_shared()) {
      order_.as<std::atomic<std::uint64_t>>()[position].store(std::uint64_t{posted_} << 32 | index,
                                                              std::memory_order_release);
    }
  }
  // The initiator still has the next slot's line from the last lap. Fetch it off the next post's path.
  if (!is_shared()) __builtin_prefetch(&segment_.slot(ring_, posted_ & ring_.mask), 1);
  return 0;
}

void receive_queue::release_shared(std::uint16_t slot) {
  std::scoped_lock const lock(shared_guard_);
  segment_.slot(ring_, slot).state = shared::receive_slot::free;
  free_slots_.push_back(slot);
  ++released_;
}

}  // namespace soft
