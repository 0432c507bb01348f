#include <verbena/event.h>

#include "loop/reactor.h"

namespace verbena {

struct event::state {
  std::mutex mutex;
  bool is_set = false;
  detail::list<detail::waiter> waiters;
};

event::event() : state_(std::make_shared<state>()) {}

void event::set() {
  detail::list<detail::waiter> homeless;
  {
    auto const kept = state_;  // A waiter on another thread may destroy the event before we unlock.
    std::scoped_lock const lock(kept->mutex);
    kept->is_set = true;
    while (!kept->waiters.empty()) {
      auto &woken = static_cast<waiting &>(kept->waiters.pop_front());
      woken.queued_ = false;
      if (auto *home = woken.home()) {
        home->schedule(woken);
      } else {
        homeless.push_back(woken);
      }
    }
  }
  while (!homeless.empty()) homeless.pop_front().run();
}

void event::reset() {
  std::scoped_lock const lock(state_->mutex);
  state_->is_set = false;
}

bool event::is_set() const {
  std::scoped_lock const lock(state_->mutex);
  return state_->is_set;
}

event::waiting::~waiting() {
  if (!is_waiting()) return;
  if (!leave_queue()) home() != nullptr ? home()->withdraw(*this) : unlink();
  end_wait();
}

bool event::waiting::suspend(std::coroutine_handle<> caller, detail::fiber *chain) {
  auto const kept = state_;  // Another thread may resume the caller before we unlock.
  std::scoped_lock const lock(kept->mutex);
  if (kept->is_set) return false;
  if (!begin_wait(caller, chain)) {
    reason_ = chain->reason;
    return false;
  }
  kept->waiters.push_back(*this);
  queued_ = true;
  return true;
}

std::optional<error> event::waiting::take_failure() {
  end_wait();
  return detail::cancellation(reason_, "a wait");
}

bool event::waiting::leave_queue() {
  std::scoped_lock const lock(state_->mutex);
  if (!std::exchange(queued_, false)) return false;
  unlink();
  return true;
}

void event::waiting::cancel(std::errc reason) {
  if (!leave_queue()) return;
  reason_ = reason;
  home()->schedule(*this);
}

}  // namespace verbena
