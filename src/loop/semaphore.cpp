#include <verbena/semaphore.h>

#include "loop/wait_queue.h"

namespace verbena {

semaphore::semaphore(std::size_t units) : queue_(std::make_shared<detail::wait_queue>()), available_(units) {}

bool semaphore::try_acquire(std::size_t units) {
  std::scoped_lock const lock(queue_->mutex);
  return queue_->waiters.empty() && acquire(units).try_take();
}

void semaphore::release(std::size_t units) {
  detail::wait_queue::lock held(queue_->mutex);
  available_ += units;
  queue_->serve(std::move(held));
}

std::size_t semaphore::available() const {
  std::scoped_lock const lock(queue_->mutex);
  return available_;
}

bool semaphore::acquiring::try_take() {
  bool const fits = units_ <= of_.available_;
  if (fits) of_.available_ -= units_;
  return fits;
}

bool semaphore::acquiring::suspend(std::coroutine_handle<> caller, detail::fiber *chain) {
  if (chain != nullptr) reason_ = chain->reason;
  return reason_ == std::errc() && take_or_wait(*of_.queue_, caller, chain);
}

std::optional<error> semaphore::acquiring::take_failure() {
  end_wait();
  return detail::cancellation(reason_, "a wait for a semaphore");
}

}  // namespace verbena
