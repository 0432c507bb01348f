#pragma once

#include <optional>
#include <span>

#include "shared/layout.h"

// The initiator's side of a receive queue. It takes no lock, so neither a stopped nor a killed
// initiator holds up the others on an SRQ.
namespace soft {

struct taken_receive {
  std::span<ibv_sge const> scatter_list;
  std::uint32_t ticket;
  std::uint16_t slot;
};

inline shared::receive_ring &receives_of(shared::segment &host, shared::queue_pair const &target) {
  return *host.at<shared::receive_ring>(target.receives);
}

// Records that a receive has its completion. These stores pair with the release of the CQ's lock.
[[gnu::always_inline]] inline void settle_own_receive(shared::receive_ring &ring, std::uint32_t ticket) {
  ring.taken.store(ticket, std::memory_order_release);
}
inline void settle_receive(shared::segment &host, shared::queue_pair &target, std::uint32_t ticket) {
  if (auto &ring = receives_of(host, target); ring.order == 0) {
    settle_own_receive(ring, ticket);
  } else {
    target.claim.store(0, std::memory_order_release);
  }
}

[[gnu::always_inline]] inline taken_receive taken_from(shared::segment &host,
                                                       shared::receive_ring const &ring, std::uint32_t index,
                                                       std::uint64_t state) {
  using shared::receive_slot;
  return {host.scatter_list(ring, index, receive_slot::entries_of(state)), receive_slot::ticket_of(state),
          static_cast<std::uint16_t>(index)};
}

// The receive counts as taken only once it is settled.
[[gnu::always_inline]] inline std::optional<taken_receive> peek_own_receive(shared::segment &host,
                                                                            shared::receive_ring &ring) {
  auto const next = ring.taken.load(std::memory_order_relaxed);
  auto const index = next & ring.mask;
  auto const &slot = host.slot(ring, index);
  // Pairs with the store in receive_queue::post().
  auto const state = slot.state.load(std::memory_order_acquire);
  if (shared::receive_slot::ticket_of(state) != next + 1) return std::nullopt;
  __builtin_prefetch(reinterpret_cast<std::byte const *>(&slot) + shared::cache_line);
  return taken_from(host, ring, index, state);
}

// How far the ring's newest ticket at that position lies beyond `ticket`; negative while it is unposted.
inline std::int32_t lead_over(shared::segment &host, shared::receive_ring const &ring, std::uint32_t ticket,
                              std::uint16_t &slot) {
  auto const entry = host.at<std::atomic<std::uint64_t>>(ring.order)[(ticket - 1) & ring.mask].load();
  slot = static_cast<std::uint16_t>(entry);
  return static_cast<std::int32_t>(shared::receive_slot::ticket_of(entry) - ticket);
}

inline std::uint64_t claim_of(std::uint32_t ticket, std::uint16_t slot) {
  return std::uint64_t{ticket} << 32 | 1U << 16 | slot;
}

// The shared receive that an initiator claimed for this QP and did not live to complete.
inline std::optional<taken_receive> held_shared_receive(shared::segment &host, shared::receive_ring &ring,
                                                        std::uint32_t queue_pair) {
  using shared::receive_slot;
  auto const claim = host.queue_pairs[queue_pair].claim.load();
  if (claim == 0) return std::nullopt;
  auto const index = static_cast<std::uint16_t>(claim);
  auto &slot = host.slot(ring, index);
  auto const state = slot.state.load();
  auto const ticket = receive_slot::ticket_of(state);
  if (claim_of(ticket, index) != claim || receive_slot::claimant_of(state) != queue_pair + 1)
    return std::nullopt;
  return taken_from(host, ring, index, state);
}

// The claim in the slot decides who has it. `taken` is a hint that anyone may move on.
inline std::optional<taken_receive> claim_shared_receive(shared::segment &host, shared::receive_ring &ring,
                                                         std::uint32_t queue_pair) {
  using shared::receive_slot;
  while (true) {
    auto next = ring.taken.load();
    auto const ticket = next + 1;
    std::uint16_t index = 0;
    if (lead_over(host, ring, ticket, index) < 0) return std::nullopt;
    auto &slot = host.slot(ring, index);
    auto state = slot.state.load();
    bool won = receive_slot::ticket_of(state) == ticket && receive_slot::claimant_of(state) == 0;
    if (won) {
      // Said first, so that a kill cannot lose the receive. The exchange orders the store.
      host.queue_pairs[queue_pair].claim.store(claim_of(ticket, index), std::memory_order_relaxed);
      won = slot.state.compare_exchange_strong(state, receive_slot::claimed(state, queue_pair));
    }
    ring.taken.compare_exchange_strong(next, ticket);
    if (won) return taken_from(host, ring, index, state);
  }
}

// The next receive that a failed QP must give back. No initiator is on it.
inline std::optional<taken_receive> abandoned_receive(shared::segment &host, std::uint32_t queue_pair) {
  auto &ring = receives_of(host, host.queue_pairs[queue_pair]);
  return ring.order == 0 ? peek_own_receive(host, ring) : held_shared_receive(host, ring, queue_pair);
}

// Disarms the SRQ's limit if taking `ticket` left fewer receives than that, and tells whether it did.
inline bool trip_limit(shared::segment &host, shared::receive_ring &ring, std::uint32_t ticket) {
  auto limit = ring.limit.load();
  std::uint16_t ignored = 0;
  if (limit == 0 || lead_over(host, ring, ticket + limit, ignored) >= 0 ||
      !ring.limit.compare_exchange_strong(limit, 0)) {
    return false;
  }
  ring.limit_reached = true;
  return true;
}

}  // namespace soft
