#pragma once

#include "engine/send_queue.h"

// The part of a poll that is inlined into the verbs. It makes no call, so it saves no register.
namespace soft {

[[gnu::always_inline]] inline void completion_queue::take_send(std::uint32_t position, ibv_wc &into) {
  auto const &entry = sends_[position & mask_];
  into = {.wr_id = entry.wr_id, .status = entry.status, .opcode = entry.opcode};
  into.byte_len = entry.length;
  into.qp_num = entry.source->retire(entry.sequence);
  ++sure_room_;
}

[[gnu::always_inline]] inline int completion_queue::poll(int most, ibv_wc *into, auto taken, auto otherwise) {
  if (needs_sorting()) [[unlikely]]
    return otherwise();
  if (sees_receives()) {
    auto const passes = polls_of_sends_.load(std::memory_order_relaxed);
    if (most != 1 || !has_sends() || passes >= most_polls_of_sends) return otherwise();
    polls_of_sends_.store(passes + 1, std::memory_order_relaxed);
  }
  auto const head = sends_head_.load(std::memory_order_relaxed);
  if (head == sends_tail_.load(std::memory_order_relaxed)) {
    // Looking again at once would take a watched slot back from an initiator that is about to fill it.
    if (watches_[0].load(std::memory_order_relaxed) != nullptr) relax();
    return taken(0);
  }
  if (most <= 0 || !guard.try_lock()) [[unlikely]]
    return otherwise();
  if (head != sends_head_.load(std::memory_order_relaxed) ||
      (most != 1 && head + 1 != sends_tail_.load(std::memory_order_relaxed))) [[unlikely]] {
    guard.unlock();
    return otherwise();
  }
  sends_head_.store(head + 1, std::memory_order_relaxed);
  take_send(head, *into);
  int const result = taken(1);
  guard.unlock();
  return result;
}

}  // namespace soft
