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

// The receive counts as taken only once the caller has completed it and stored its ticket in `taken`.
inline std::optional<taken_receive> peek_own_receive(shared::segment &host, shared::receive_ring &ring) {
  auto const next = ring.taken.load(std::memory_order_relaxed);
  auto &slot = host.slot(ring, next & ring.mask);
  // Pairs with the store in receive_queue::post().
  auto const state = slot.state.load(std::memory_order_acquire);
  if (shared::receive_slot::ticket_of(state) != next + 1) return std::nullopt;
  __builtin_prefetch(&host.slot(ring, (next + 1) & ring.mask));
  return taken_receive{slot.scatter_list(state), next + 1, static_cast<std::uint16_t>(next & ring.mask)};
}

// How far the ring's newest ticket at that position lies beyond `ticket`; negative while it is unposted.
inline std::int32_t lead_over(shared::segment &host, shared::receive_ring const &ring, std::uint32_t ticket,
                              std::uint16_t &slot) {
  auto const entry = host.at<std::atomic<std::uint64_t>>(ring.order)[(ticket - 1) & ring.mask].load();
  slot = static_cast<std::uint16_t>(entry);
  return static_cast<std::int32_t>(shared::receive_slot::ticket_of(entry) - ticket);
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
    bool const won = receive_slot::ticket_of(state) == ticket && receive_slot::claimant_of(state) == 0 &&
                     slot.state.compare_exchange_strong(state, receive_slot::claimed(state, queue_pair));
    ring.taken.compare_exchange_strong(next, ticket);
    if (won) return taken_receive{slot.scatter_list(state), ticket, index};
  }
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
