#include "queue/completion_queue.h"

namespace verbena::detail {

void completion_queue::attach_to_current_loop() {
  if (reactor::current() != nullptr && driver_ == nullptr) attach(*reactor::current(), true);
}

bool completion_queue::attach_to_poller(std::function<void(std::coroutine_handle<>)> resume) {
  if (!attach(reactor::required(), false)) return false;
  std::scoped_lock const lock(mail_mutex_);
  resume_elsewhere_ = std::move(resume);
  return true;
}

bool completion_queue::attach(reactor &loop, bool owning) {
  std::scoped_lock const lock(mutex_);
  if (driver_ != nullptr) return false;
  channel_watcher_.start(channel_->fd, watcher::interest::readable);
  event_watcher_.start(events_.fd(), watcher::interest::readable);
  loop.add(shared_from_this());
  {
    std::scoped_lock const mail(mail_mutex_);
    driver_ = &loop;
    if (owning) owner_ = &loop;
    while (!deferred_.empty()) loop.push(deferred_.pop_front());
  }
  for (auto &each : residents_) each.arrive();
  return true;
}

void completion_queue::detach() {
  std::scoped_lock const lock(mutex_);
  for (auto &each : residents_) each.leave();
  channel_watcher_.stop();
  event_watcher_.stop();
  {
    std::scoped_lock const mail(mail_mutex_);
    driver_ = owner_ = nullptr;
    resume_elsewhere_ = nullptr;
  }
  flush_locked();
}

void completion_queue::retire() {
  defer(make_job([self = shared_from_this()] {
    auto *const loop = reactor::current();
    if (loop == nullptr || self->driver_ != loop) return;
    self->detach();
    loop->remove(*self);
  }));
  finish_undriven();
}

void completion_queue::settle(resident &added) {
  residents_.push_back(added);
  if (driver_ != nullptr) added.arrive();
}

// The owning loop, if this is its thread, though the caller may be between its steps.
reactor *completion_queue::owner_on_this_thread() const {
  std::scoped_lock const lock(mail_mutex_);
  return owner() != nullptr && owner()->on_own_thread() ? owner() : nullptr;
}

void completion_queue::call(std::function<void()> const &function) {
  if (is_owned_here()) return function();
  if (try_locked(function)) return;
  if (auto *const own = owner_on_this_thread()) {
    reactor::entry const entered(*own);
    return function();
  }
  std::packaged_task<void()> errand(std::cref(function));
  auto done = errand.get_future();
  later(std::move(errand));
  // The loop may have ended since we looked, and then the job is ours to run.
  finish_undriven();
  done.get();
}

void completion_queue::defer(job &deferred) {
  std::scoped_lock const lock(mail_mutex_);
  if (auto *const loop = driver_.load()) {
    loop->schedule(deferred);
  } else {
    deferred_.push_back(deferred);
  }
}

void completion_queue::resume(operation &ended) {
  if (auto *const home = ended.home()) return home->schedule(ended);
  if (is_owned_here()) return owner()->push(ended);
  std::unique_lock lock(mail_mutex_);
  auto hand_on = resume_elsewhere_;
  lock.unlock();
  defer(hand_on ? make_job([hand_on = std::move(hand_on), caller = ended.caller()] { hand_on(caller); })
                : ended);
}

void completion_queue::withdraw(operation &ended) {
  std::scoped_lock const lock(mail_mutex_);
  if (auto *const loop = ended.home() != nullptr ? ended.home() : driver_.load()) {
    loop->withdraw(ended);
  } else {
    ended.unlink();
  }
}

// One at a time, so that a job which throws leaves the rest for the next poll.
void completion_queue::run_deferred() {
  for (std::unique_lock lock(mail_mutex_); !deferred_.empty(); lock.lock()) {
    auto &next = deferred_.pop_front();
    lock.unlock();
    next.run();
  }
}

void completion_queue::finish_undriven() {
  if (driver_ != nullptr) return;
  run_deferred();
  wait_for_closing();
}

void completion_queue::wait_for_closing() {
  while (closing_queues != 0 && poll_undriven()) std::this_thread::yield();
}

}  // namespace verbena::detail
