#include "loop/wait_queue.h"

#include "loop/reactor.h"

namespace verbena::detail {

void wait_queue::serve(lock held, reactor *for_homeless) {
  auto const kept = shared_from_this();  // Whoever is woken may destroy our owner before we unlock.
  list<waiter> homeless;
  while (!waiters.empty() && static_cast<queued_wait &>(waiters.front()).try_take()) {
    auto &served = static_cast<queued_wait &>(waiters.pop_front());
    served.is_queued_ = false;
    auto *const home = served.home() != nullptr ? served.home() : for_homeless;
    home != nullptr ? home->schedule(served) : homeless.push_back(served);
  }
  after_serving();
  held.unlock();
  if (!homeless.empty()) resume(homeless);
}

void wait_queue::resume(list<waiter> &homeless) {
  struct resuming {
    wait_queue *queue;
    list<waiter> &rest;
    resuming *outer;
  };
  static thread_local resuming *innermost = nullptr;
  for (auto *each = innermost; each != nullptr; each = each->outer) {
    if (each->queue == this) return each->rest.take_all(homeless);
  }
  resuming own{this, homeless, innermost};
  auto const leave = [](resuming *left) { innermost = left->outer; };
  std::unique_ptr<resuming, decltype(leave)> const inside(innermost = &own);
  while (!homeless.empty()) homeless.pop_front().run();
}

bool queued_wait::take_or_wait(wait_queue &among, std::coroutine_handle<> caller, fiber *chain) {
  std::shared_ptr<wait_queue> kept;  // Another thread may resume the caller before we unlock.
  std::scoped_lock const lock(among.mutex);
  if (among.waiters.empty() && try_take()) return false;
  if (!begin_wait(caller, chain)) {
    reason_ = chain->reason;
    return false;
  }
  queue_ = kept = among.shared_from_this();
  among.waiters.push_back(*this);
  return is_queued_ = true;
}

// Those behind it may want less. Cancelling must resume nobody.
bool queued_wait::leave_queue() {
  wait_queue::lock held(queue_->mutex);
  if (!std::exchange(is_queued_, false)) return false;
  unlink();
  queue_->serve(std::move(held), home());
  return true;
}

void queued_wait::cancel(std::errc reason) {
  if (!leave_queue()) return;
  reason_ = reason;
  home()->schedule(*this);
}

bool queued_wait::abandon() noexcept {
  bool const was_woken = !leave_queue();
  if (was_woken) home() != nullptr ? home()->withdraw(*this) : unlink();
  end_wait();
  return was_woken && reason_ == std::errc();
}

}  // namespace verbena::detail
