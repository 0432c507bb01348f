#include "queue/receive_queue.h"

#include <algorithm>
#include <bit>

#include "device/hostility.h"

namespace soft {

receive_queue::receive_queue(protection_domain &domain, std::uint32_t depth, std::uint32_t entries,
                             sharing kind)
    : heap_(domain.node().heap),
      segment_(domain.node().segment),
      ring_block_(domain.node().heap.allocate(sizeof(shared::receive_ring))),
      ring_(*ring_block_.as<shared::receive_ring>()),
      depth_(depth),
      max_entries_(std::max(entries, 1U)) {
  // A slot's head and first entry never straddle two cache lines.
  constexpr std::size_t unit = sizeof(shared::receive_slot) + sizeof(ibv_sge);
  auto const size = sizeof(shared::receive_slot) + max_entries_ * sizeof(ibv_sge);
  auto const stride = (size + unit - 1) / unit * unit;
  // Initiators take slots without a lock, so those cannot move. Unused ones cost only addresses.
  std::size_t const count = std::bit_ceil(kind == sharing::shared ? device_limits().srq_depth : depth);
  slots_ = domain.node().heap.allocate(count * stride);
  ring_.slots = slots_.offset();
  ring_.stride = static_cast<std::uint32_t>(stride);
  ring_.mask = static_cast<std::uint32_t>(count - 1);
  ring_.domain = domain.serial();
  if (kind == sharing::shared) {
    order_ = domain.node().heap.allocate(count * sizeof(std::uint64_t));
    ring_.order = order_.offset();
    resize(depth);
  } else {
    slots_used_ = ring_.mask + 1;
  }
}

void receive_queue::admit_datagrams() {
  std::scoped_lock const lock(shared_guard_);
  if (ring_.datagrams != 0) return;
  datagram_table_ = heap_.allocate((std::size_t{ring_.mask} + 1) * sizeof(shared::offset));
  add_datagrams(slots_used_);
  ring_.datagrams = datagram_table_.offset();
}

void receive_queue::add_datagrams(std::uint32_t slots) {
  constexpr std::uint32_t size = sizeof(shared::datagram);
  if (slots <= slots_with_datagrams_) return;
  auto place =
      datagrams_.emplace_back(heap_.allocate(std::size_t{slots - slots_with_datagrams_} * size)).offset();
  for (; slots_with_datagrams_ < slots; place += size)
    datagram_table_.as<shared::offset>()[slots_with_datagrams_++] = place;
}

void receive_queue::resize(std::uint32_t depth) {
  require(depth >= posted_ - released_ && depth <= ring_.mask + 1);
  if (ring_.datagrams != 0) add_datagrams(depth);
  for (auto slot = depth; slot > slots_used_; --slot)
    free_slots_.push_back(static_cast<std::uint16_t>(slot - 1));
  slots_used_ = std::max(slots_used_, depth);
  depth_ = depth;
}

void receive_queue::release_claims(std::uint32_t queue_pair) {
  std::unique_lock lock(shared_guard_);
  auto const end = static_cast<std::uint16_t>(slots_used_);
  lock.unlock();
  for (std::uint16_t index = 0; index < end; ++index) {
    if (shared::receive_slot::claimant_of(slot(index).state) == queue_pair + 1) release_shared(index);
  }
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
