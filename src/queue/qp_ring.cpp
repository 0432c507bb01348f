#include "datapath/explain.h"
#include "queue/qp_impl.h"

namespace verbena::detail {

qp_ring &qp_ring::of(qp::impl &pair) {
  if (pair.ring) return *pair.ring;
  auto const ahead = std::min(pair.options().ahead, pair.receives.limits.depth);
  if (!pair.has_failed()) pair.receives.reserve(ahead + 1);
  return *(pair.ring = std::make_unique<qp_ring>(pair, pair.options().message_size, ahead));
}

qp_ring::qp_ring(qp::impl &pair, std::size_t message_size, std::uint32_t ahead)
    : receive_ring(pair.receives, pair.domain(), message_size), pair_(pair) {
  keep_ahead(ahead);
  pair.is_buffered = true;
  pair.receives.longest_plain = 0;
}

bool qp_ring::post(buffer &next) {
  pair_.receives.enqueue(next);
  return true;
}

bool qp_ring::may_refill() const { return !pair_.has_failed(); }

void qp_ring::on_end(buffer &ended) {
  auto *const served = arrive(ended, nullptr);
  if (wants_more()) wake_and_refill();
  if (served != nullptr) served->waiter::run();
}

void qp_ring::wake_and_refill() {
  // A channel's credits promise these receives.
  if (auto const shortage = refill(); shortage && pair_.sends.is_stream) pair_.fail(*shortage);
  while (!woken_.empty()) pair_.recv_cq.schedule(woken_.pop_front());
}

bool qp_ring::take_or_wait(message_wait &taker, std::coroutine_handle<> caller, fiber *chain) {
  if (chain->is_cancelled()) {
    taker.failure = explain_cancellation("a receive", chain->reason);
    return false;
  }
  // What arrived before the peer left can still be read, but not after our own close.
  if (pair_.is_closing()) drop_unread(nullptr);
  bool const must_wait = !take(taker) && (!pair_.receives.is_drained() || has_posted());
  if (must_wait) {
    taker.wait_in(caller, chain);
    expect(taker);
  } else if (!taker.taken) {
    taker.failure = explain_flush("a receive", *pair_.failure());
  }
  wake_and_refill();
  return must_wait && !serves_in_place();
}

// The data path's short cut, for the only caller that waits.
bool qp_ring::serves_in_place() {
  completion_queue &completions = pair_.recv_cq;
  auto *const loop = pair_.recv_cq.owning_loop();
  auto &ended = completions.ended;
  if (!VERBENA_DETAIL_LIKELY(wait_count() == 1 && loop != nullptr && ended.empty() &&
                             loop->take_idle_round()))
    return false;
  completions.post_pending();
  for (auto polls = loop->spins_in_place(); ended.empty() && polls != 0; --polls) completions.poll<1>();
  if (!VERBENA_DETAIL_LIKELY(!ended.empty() && is_filled_buffer(ended.front()))) return false;
  return arrive(static_cast<buffer &>(ended.pop_terminated(ended.front())), nullptr) != nullptr;
}

}  // namespace verbena::detail
