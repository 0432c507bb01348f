#include "transfer/next_message.h"

#include "datapath/explain.h"
#include "queue/srq_impl.h"
#include "transfer/posting.h"

namespace verbena::detail {
namespace {

template <awaitable Wait>
pooled_task<> keep_outcome(std::shared_ptr<qp::impl> /*kept*/, Wait wait, message_wait &into) {
  auto next = co_await as_result(std::move(wait));
  if (!next) co_yield fail_with(next.error());
  into.taken = std::move(*next);
}

}  // namespace

bool next_message::suspend(std::coroutine_handle<> caller, fiber *chain) {
  auto &pair = pair_of(*receives_);
  if (pair.family().shared || !pair.recv_cq.is_owned_by(chain)) [[unlikely]]
    return detour_.emplace(take_detour()).suspend(caller, chain);
  return qp_ring::of(pair).take_or_wait(*this, caller, chain);
}

task<void> next_message::take_detour() {
  auto pair = pair_of(*receives_).shared_from_this();
  pair->is_buffered = true;
  pair->recv_cq.attach_to_current_loop();
  if (auto *const shared = pair->shared()) {
    return keep_outcome(
        pair, srq::impl::waiting(shared->shared_from_this(), pair.get(), !takes_any_sender_, wanted), *this);
  }
  return keep_outcome(pair, on_owner(pair->recv_cq, next_message(*receives_, wanted)), *this);
}

std::optional<error> next_message::take_failure() {
  if (!detour_) return message_wait::take_failure();
  auto why = detour_->take_failure();
  if (!why) detour_->await_resume();
  detour_.reset();
  return why;
}

void next_message::cancel(std::errc reason) {
  auto &pair = pair_of(*receives_);
  if (!pair.ring->withdraw(*this)) return;
  failure = explain_cancellation("a receive", reason);
  pair.recv_cq.schedule(*this);
}

// A message that it was given and never saw goes to the next.
void next_message::abandon() noexcept {
  auto &pair = pair_of(*receives_);
  if (pair.mark.is_inherited()) return;
  pair.recv_cq.call([&] {
    if (!pair.ring->withdraw(*this)) waiter::unlink();
    if (taken) pair.ring->put_back(std::move(*taken), nullptr);
    pair.ring->wake_and_refill();
  });
  end_wait();
}

std::weak_ptr<void> next_message::weak_qp() const { return pair_of(*receives_).weak_from_this(); }

bool next_message::put_back(std::weak_ptr<void> const &into, message &given) {
  auto const alive = into.lock();
  if (alive) detail::put_back(*static_cast<qp::impl *>(alive.get()), std::move(given));
  return alive != nullptr;
}

void put_back(qp::impl &pair, message taken) {
  if (pair.shared() != nullptr) return pair.shared()->put_back(std::move(taken), &pair);
  pair.recv_cq.post([kept = pair.shared_from_this(), taken = std::move(taken)]() mutable {
    kept->ring->put_back(std::move(taken), nullptr);
    kept->ring->wake_and_refill();
  });
}

}  // namespace verbena::detail
