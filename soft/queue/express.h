#pragma once

#include "memory/known_key.h"
#include "queue/completion_writer.h"

namespace soft {

// What a visit has learnt of a target that agrees with us on everything. It lets the commonest requests
// skip those checks for as long as the target names us as its `regular`. See express.cpp.
struct express_route {
  bool is_open() const { return target != nullptr; }

  // Says which key we are about to check.
  [[gnu::always_inline]] void announce(std::uint32_t key) const {
    auto const named = word | shared::visitor::digest(key);
    // We alone write a seat that we hold.
    if (seat->word.load(std::memory_order_relaxed) != named) seat->word = named;
  }
  // Announces a key of the target's, and finds its bytes.
  [[gnu::noinline]] void learn_to_reach(known_key &into, std::uint32_t key) const {
    announce(key);
    into.learn(*segment, domain, key, [this](shared::key const &row) { return host->map(row); });
  }
  [[gnu::noinline]] void learn_receive_key(std::uint32_t key) {
    receive_key.learn(*segment, domain, key, known_key::nowhere);
  }

  shared::queue_pair *target = nullptr;
  shared::segment *segment = nullptr;
  peer *host = nullptr;
  shared::visitor *seat = nullptr;
  std::uint64_t word = 0;  // for the seat, without a key
  std::uint32_t domain = 0;
  shared::receive_ring *receives = nullptr;  // null for an SRQ
  shared::receive_slot *slots = nullptr;     // of that ring
  shared::completion_ring *completions = nullptr;
  bool posts_ahead = false;  // as of the last receive that we took
  known_key remote_key;
  known_key receive_key;
};

}  // namespace soft
