#include "queue/completion_queue.h"

namespace verbena::detail {

void completion_queue::attach_to_current_loop() {
  auto *const loop = reactor::current();
  if (loop == nullptr) return;
  while (driver_ != loop && !stand_by(*loop) && !retired_) attach(*loop, true, {});
}

// Tells whether there is a driver to succeed. Without a successor, its end would strand our operations.
bool completion_queue::stand_by(reactor &loop) {
  std::scoped_lock const lock(mail_mutex_);
  if (driver_ == nullptr) return false;
  std::erase_if(successors_,
                [&](auto const &each) { return each.expired() || each.lock() == loop.own_address(); });
  successors_.push_back(loop.own_address());
  return true;
}

bool completion_queue::attach(reactor &loop, bool owning, resumer resume) {
  std::scoped_lock const lock(mutex_);
  if (driver_ != nullptr || retired_) return false;
  channel_watcher_.start(channel_->fd, watcher::interest::readable);
  event_watcher_.start(events_.fd(), watcher::interest::readable);
  loop.add(shared_from_this());
  {
    std::scoped_lock const mail(mail_mutex_);
    driver_ = &loop;
    if (owning) owner_ = &loop;
    if (owning && !is_broken()) sound_owner_ = &loop;
    resume_elsewhere_ = std::move(resume);
    while (!deferred_.empty()) hand_to_driver(deferred_.pop_front());
  }
  for (auto &each : residents_) each.arrive();
  return true;
}

void completion_queue::detach() {
  std::scoped_lock const lock(mutex_);
  for (auto &each : residents_) each.leave();
  channel_watcher_.stop();
  event_watcher_.stop();
  flush_locked();
  std::scoped_lock const mail(mail_mutex_);
  driver_ = owner_ = nullptr;
  sound_owner_ = this;
  resume_elsewhere_ = nullptr;
  for (auto const &each : std::exchange(successors_, {})) {
    if (auto const loop = each.lock())
      loop->post([self = shared_from_this()] { self->attach_to_current_loop(); });
  }
}

void completion_queue::retire() {
  {
    std::scoped_lock const lock(mutex_);
    retired_ = true;
  }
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
  if (driver_ != nullptr) {
    hand_to_driver(deferred);
  } else {
    deferred_.push_back(deferred);
  }
}

// Under mail_mutex_. An operation may have ended before its poller began, so this is where it is redirected.
void completion_queue::hand_to_driver(job &deferred) {
  auto const *const ended = resume_elsewhere_ ? dynamic_cast<waiter *>(&deferred) : nullptr;
  if (ended == nullptr) return driver_.load()->schedule(deferred);
  driver_.load()->schedule(
      make_job([hand_on = resume_elsewhere_, caller = ended->caller()] { hand_on(caller); }));
}

void completion_queue::resume(operation &ended) {
  if (auto *const home = ended.home()) return home->schedule(ended);
  if (is_owned_here()) return owner()->push(ended);
  defer(ended);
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
  while (closing_queues != 0 && poll_undriven()) std::this_thread::yield();
}

}  // namespace verbena::detail
