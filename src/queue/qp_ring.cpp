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

void qp_ring::put_back_from_anywhere(qp::impl &pair, message taken) {
  pair.recv_cq.post([kept = pair.shared_from_this(), taken = std::move(taken)]() mutable {
    kept->ring->put_back(std::move(taken), nullptr);
    kept->ring->wake_and_refill();
  });
}

bool qp_ring::post(buffer &next) {
  // A sink posts them itself.
  if (pair_.receives.admit(next) && pair_.sink == nullptr) pair_.recv_cq.mark_dirty(pair_.receives);
  return true;
}

bool qp_ring::may_refill() const { return !pair_.has_failed(); }

void qp_ring::on_end(buffer &ended) {
  bool const is_filled = ended.status == request::outcome::ok;
  if (is_filled && pair_.sink != nullptr) return pass_on(ended, *pair_.sink);
  arrive(ended, nullptr, is_filled);
  wake_and_refill();
}

void qp_ring::wake_and_refill() {
  if (pair_.sink == nullptr) refill();
  while (!woken_.empty()) pair_.recv_cq.schedule(woken_.pop_front());
}

bool qp_ring::waiting::suspend(std::coroutine_handle<> caller, fiber *chain) {
  if (chain->is_cancelled()) {
    failure = explain_cancellation("a receive", chain->reason);
    return false;
  }
  auto &ring = of(pair_);
  // What arrived before the peer left can still be read, but not after our own close.
  if (pair_.is_closing()) ring.drop_unread(nullptr);
  bool const must_wait = !ring.take(*this) && (!pair_.receives.is_drained() || ring.has_posted());
  if (must_wait) {
    wait_in(caller, chain);
    ring.expect(*this);
  } else if (!taken) {
    failure = explain_flush("a receive", *pair_.failure());
  }
  ring.wake_and_refill();
  return must_wait;
}

void qp_ring::waiting::cancel(std::errc reason) {
  if (!pair_.ring->withdraw(*this)) return;
  failure = explain_cancellation("a receive", reason);
  pair_.recv_cq.schedule(*this);
}

// A message that it was given and never saw goes to the next.
qp_ring::waiting::~waiting() {
  if (!is_waiting() || pair_.mark.is_inherited()) return;
  pair_.recv_cq.call([this] {
    if (!pair_.ring->withdraw(*this)) waiter::unlink();
    if (taken) pair_.ring->put_back(std::move(*taken), nullptr);
    pair_.ring->wake_and_refill();
  });
  end_wait();
}

}  // namespace verbena::detail
