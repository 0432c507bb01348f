#include <verbena/semaphore.h>

#include "loop/reactor.h"

namespace verbena {

bool semaphore::try_acquire(std::size_t units) {
  std::scoped_lock const lock(mutex_);
  if (!waiters_.empty() || available_ < units) return false;
  available_ -= units;
  return true;
}

void semaphore::release(std::size_t units) {
  std::unique_lock lock(mutex_);
  available_ += units;
  if (!waiters_.empty()) serve(std::move(lock));
}

std::size_t semaphore::available() const {
  std::scoped_lock const lock(mutex_);
  return available_;
}

void semaphore::serve(std::unique_lock<std::mutex> lock, detail::reactor *for_homeless) {
  detail::list<detail::waiter> homeless;
  while (!waiters_.empty() && static_cast<acquiring &>(waiters_.front()).units_ <= available_) {
    auto &served = static_cast<acquiring &>(waiters_.pop_front());
    available_ -= served.units_;
    served.queued_ = false;
    auto *const home = served.home() != nullptr ? served.home() : for_homeless;
    home != nullptr ? home->schedule(served) : homeless.push_back(served);
  }
  lock.unlock();
  while (!homeless.empty()) homeless.pop_front().run();
}

// Units that it was given and never saw go back.
semaphore::acquiring::~acquiring() {
  if (!is_waiting()) return;
  if (!leave_queue()) {
    home() != nullptr ? home()->withdraw(*this) : unlink();
    if (reason_ == std::errc()) of_.release(units_);
  }
  end_wait();
}

bool semaphore::acquiring::suspend(std::coroutine_handle<> caller, detail::fiber *chain) {
  if (chain != nullptr && chain->is_cancelled()) {
    reason_ = chain->reason;
    return false;
  }
  std::scoped_lock const lock(of_.mutex_);
  if (of_.waiters_.empty() && units_ <= of_.available_) {
    of_.available_ -= units_;
    return false;
  }
  wait_in(caller, chain);
  of_.waiters_.push_back(*this);
  queued_ = true;
  return true;
}

// Its releaser may not have unlocked yet, and the caller may be about to destroy the semaphore.
std::optional<error> semaphore::acquiring::take_failure() {
  if (is_waiting()) std::scoped_lock const lock(of_.mutex_);
  end_wait();
  return detail::cancellation(reason_, "a wait for a semaphore");
}

// Those behind it may want less. Cancelling must resume nobody.
bool semaphore::acquiring::leave_queue() {
  std::unique_lock lock(of_.mutex_);
  if (!std::exchange(queued_, false)) return false;
  unlink();
  of_.serve(std::move(lock), home());
  return true;
}

void semaphore::acquiring::cancel(std::errc reason) {
  if (!leave_queue()) return;
  reason_ = reason;
  home()->schedule(*this);
}

}  // namespace verbena
