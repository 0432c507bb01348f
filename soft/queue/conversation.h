#pragma once

#include <algorithm>
#include <atomic>

#include "os/prefetch.h"

// When two processes answer each other, most of the time goes in moving cache lines. These classes only
// choose when to ask for a line. No result depends on them, so nothing needs an order, and an address may be
// stale.
namespace soft {

// The two lines of the peer's that our next send will need.
class reply_hint {
 public:
  bool is_set() const { return completion_.load(std::memory_order_relaxed) != nullptr; }

  void leave(void const *completion, void const *receive) {
    receive_.store(receive, std::memory_order_relaxed);
    completion_.store(completion, std::memory_order_relaxed);
  }

  [[gnu::always_inline]] void follow() {
    auto const *const completion = completion_.load(std::memory_order_relaxed);
    if (completion == nullptr) return;
    prefetch_to_write(completion);
    __builtin_prefetch(receive_.load(std::memory_order_relaxed));
    completion_.store(nullptr, std::memory_order_relaxed);
  }

 private:
  std::atomic<void const *> completion_ = nullptr;
  std::atomic<void const *> receive_ = nullptr;
};

// A poll that looks for an answer too early takes the entry from the peer that is about to fill it, and the
// line then has to cross twice. So the first poll after a reply waits a moment:
//
//   we      reply ── lull ── look, and fetch the entry for our next reply ───> the answer, in one crossing
//   peer         ──> message ── work ── answer, into the line that it holds
//
// The lull grows when that look fails, and shrinks when it succeeds. With a backlog it comes to nothing.
class lull {
 public:
  bool is_due() const { return next_reply_.is_set(); }

  void begin(void const *completion, void const *receive) {
    next_reply_.leave(completion, receive);
    may_put_off_.store(true, std::memory_order_relaxed);
  }

  // Once, for the poll that takes the reply's own completion. More would starve the receives.
  bool put_off() {
    bool const allowed = may_put_off_.load(std::memory_order_relaxed);
    may_put_off_.store(false, std::memory_order_relaxed);
    return allowed;
  }

  // Gives what `look` does: whether an answer has come.
  [[gnu::always_inline]] bool end_with(auto look) {
    auto const length = length_.load(std::memory_order_relaxed);
    // A pause instruction, or reading a clock, would be too coarse.
    for (auto left = length; left > 0; --left) std::atomic_signal_fence(std::memory_order_seq_cst);
    next_reply_.follow();
    bool const is_answered = look();
    length_.store(std::clamp(is_answered ? length - 1 : length + growth, 0, longest),
                  std::memory_order_relaxed);
    return is_answered;
  }

 private:
  // In turns of an empty loop, each a cycle or two. It settles where three looks in four succeed: aiming
  // higher has each end outwait the other.
  static constexpr int growth = 3;
  static constexpr int longest = 512;

  reply_hint next_reply_;
  std::atomic<int> length_ = 0;
  std::atomic<bool> may_put_off_ = false;
};

}  // namespace soft
