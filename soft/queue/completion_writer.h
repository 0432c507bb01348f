#pragma once

#include "fabric/identity.h"
#include "fabric/peer.h"
#include "os/clock.h"
#include "os/likely.h"
#include "os/prefetch.h"
#include "queue/take_receive.h"

namespace soft {

// Disarms a CQ if entries of that urgency should wake it, and tells whether an event is now due.
inline bool disarm(shared::completion_ring &ring, bool solicited) {
  auto armed = ring.armed.load();
  while (armed == shared::arming::any || (armed == shared::arming::solicited && solicited)) {
    if (ring.armed.compare_exchange_weak(armed, shared::arming::none)) return true;
  }
  return false;
}

// Finishes the step that a killed holder of the producers' lock was in.
[[gnu::cold]] inline void repair_ring(shared::segment &host, shared::completion_ring &ring) {
  auto const &last = host.at<shared::completion>(ring.entries)[ring.tail & ring.mask];
  if (last.stamp != ring.tail + 1) return;
  settle_receive(host, host.queue_pairs[last.about.queue_pair], last.about.ticket);
  std::atomic_signal_fence(std::memory_order_seq_cst);  // We may be killed too.
  ++ring.tail;
}

[[gnu::always_inline]] inline void lock_ring(identity const &self, shared::segment &host,
                                             shared::completion_ring &ring) {
  if (self.lock(ring.lock)) repair_ring(host, ring);
}

// Adds receive completions to a CQ of any process. It keeps the lock from one to the next, so that a
// chain of small sends pays for it once.
class completion_writer {
 public:
  completion_writer(identity const &self, peer &host, shared::segment &segment, shared::completion_ring &ring)
      : self_(self), host_(host), segment_(segment), ring_(ring) {}
  completion_writer(identity const &self, peer &host, shared::offset ring)
      : completion_writer(self, host, host.segment(), *host.segment().at<shared::completion_ring>(ring)) {}
  completion_writer(completion_writer const &) = delete;
  [[gnu::always_inline]] ~completion_writer() { finish(); }

  [[gnu::always_inline]] void lock() {
    if (!std::exchange(locked_, true)) lock_ring(self_, segment_, ring_);
  }

  // Ends a receive: calls `fill` with the next entry and publishes it, unless the CQ overruns. Then calls
  // `settle`.
  [[gnu::always_inline]] void add(bool solicited, auto fill, auto settle) {
    lock();
    auto const tail = ring_.tail;
    if (!SOFT_LIKELY(tail - ring_.known_head < ring_.capacity || has_room(ring_))) {
      needs_attention_ = true;
      return settle();
    }
    auto &entry = entry_at(tail);
    fill(entry);
    if (ring_.times != 0) [[unlikely]]
      segment_.at<std::uint64_t>(ring_.times)[tail & ring_.mask] = device_clock::now();
    // Pairs with the load in completion_queue::poll.
    entry.stamp.store(tail + 1, std::memory_order_release);
    settle();
    std::atomic_signal_fence(std::memory_order_seq_cst);  // repair_ring() counts on this order.
    ring_.tail = tail + 1;
    added_ = true;
    solicited_ |= solicited;
  }

  [[gnu::always_inline]] void add(shared::queue_pair &target, std::uint32_t ticket, bool solicited,
                                  auto fill) {
    add(solicited, fill, [&] { settle_receive(segment_, target, ticket); });
  }

  // Where the next entry would go, or null without the lock.
  [[gnu::always_inline]] shared::completion const *next_entry() const {
    return locked_ ? &entry_at(ring_.tail) : nullptr;
  }
  [[gnu::always_inline]] void prefetch_ahead(std::uint32_t entries) const {
    if (locked_) prefetch_to_write(&entry_at(ring_.tail + entries));
  }

  void add_failure(std::uint32_t queue_pair, taken_receive const &taken, ibv_wc_status status) {
    add(segment_.queue_pairs[queue_pair], taken.ticket, true, [&](shared::completion &entry) {
      entry.about = {.queue_pair = queue_pair,
                     .ticket = taken.ticket,
                     .slot = taken.slot,
                     .status = static_cast<std::uint8_t>(status)};
    });
  }

  // Unlocks, and wakes a sleeping owner.
  [[gnu::always_inline]] void finish() {
    if (!std::exchange(locked_, false)) return;
    if (ring_.channel == 0) {
      identity::unlock(ring_.lock);
      return;
    }
    // Sequentially consistent: either we see the owner's arming, or its next poll sees our entries.
    ring_.lock = 0;
    if (!SOFT_LIKELY(ring_.armed.load() == shared::arming::none) && added_)
      needs_attention_ |= !wake(host_, ring_, solicited_);
    added_ = solicited_ = false;
  }

  // Whether the owner's service thread has something to do about this CQ.
  bool needs_attention() const { return needs_attention_; }

 private:
  [[gnu::always_inline]] shared::completion &entry_at(std::uint32_t position) const {
    return segment_.at<shared::completion>(ring_.entries)[position & ring_.mask];
  }

  // These two are static so that a writer can live in registers.
  [[gnu::noinline]] static bool has_room(shared::completion_ring &ring) {
    // Pairs with the store in completion_queue::poll.
    ring.known_head = ring.head.load(std::memory_order_acquire);
    if (ring.tail - ring.known_head < ring.capacity && !ring.overrun) return true;
    ring.known_head = ring.tail - ring.capacity;  // An overrun CQ stays full.
    ring.overrun = true;
    return false;
  }

  [[gnu::noinline]] static bool wake(peer &host, shared::completion_ring &ring, bool solicited) {
    if (!disarm(ring, solicited) || host.notify(ring.channel, ring.serial)) return true;
    ring.event_owed = true;
    return false;
  }

  identity const &self_;
  peer &host_;
  shared::segment &segment_;
  shared::completion_ring &ring_;
  bool locked_ = false;
  bool added_ = false;  // since it took the lock
  bool solicited_ = false;
  bool needs_attention_ = false;
};

}  // namespace soft
