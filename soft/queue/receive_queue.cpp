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
      is_shared_(kind == sharing::shared),
      depth_(depth),
      max_entries_(std::max(entries, 1U)) {
  // Initiators take slots without a lock, so those cannot move. Unused ones cost only addresses.
  std::size_t const count = std::bit_ceil(kind == sharing::shared ? device_limits().srq_depth : depth);
  slots_block_ = heap_.allocate(count * sizeof(shared::receive_slot));
  if (max_entries_ > 1) lists_ = heap_.allocate(count * max_entries_ * sizeof(ibv_sge));
  slots_ = slots_block_.as<shared::receive_slot>();
  records_ = std::make_unique_for_overwrite<record[]>(count);
  ring_.slots = slots_block_.offset();
  ring_.lists = lists_.offset();
  ring_.most_entries = max_entries_;
  ring_.mask = mask_ = static_cast<std::uint32_t>(count - 1);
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
    if (shared::receive_slot::claimant_of(slots_[index].state) == queue_pair + 1) release_shared(index);
  }
}

void receive_queue::release_shared(std::uint16_t slot) {
  std::scoped_lock const lock(shared_guard_);
  slots_[slot].state = shared::receive_slot::free;
  free_slots_.push_back(slot);
  ++released_;
}

}  // namespace soft
