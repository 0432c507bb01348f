// How a thread that does not own a CQ reaches its data path.
#include <future>

#include "queue/cq_impl.h"

namespace verbena {

using detail::job;
using detail::make_job;
using detail::reactor;

cq::impl::hold::hold(impl &of, bool may_wait) : cq_(of), lock_(of.lock_, std::defer_lock) {
  if (of.holder_.load(std::memory_order_relaxed) != std::this_thread::get_id()) take(may_wait);
}

// A poller spins on the lock, and would starve a thread that slept on it.
bool cq::impl::hold::take(bool may_wait) {
  while (!lock_.try_lock()) {
    if (!may_wait) return false;
    cq_.contention_.fetch_add(1, std::memory_order_relaxed);
    std::this_thread::yield();
  }
  if (cq_.owning_loop() != nullptr) {
    lock_.unlock();
    return false;
  }
  cq_.holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  cq_.run_inbox();
  return true;
}

cq::impl::hold::~hold() {
  while (lock_.owns_lock()) {
    while (cq_.owning_loop() == nullptr && !(cq_.is_quiet() && cq_.local_.empty())) {
      while (!cq_.local_.empty()) cq_.local_.pop_front().run();
      cq_.post_pending();
      cq_.resume_ended();
    }
    bool const has_sends = cq_.counts_senders && !cq_.borrowers[index(detail::side::sends)].empty();
    cq_.holder_.store({}, std::memory_order_relaxed);
    lock_.unlock();
    // Whoever found the lock taken has left its call here.
    std::unique_lock inbox(cq_.inbox_mutex_);
    // The poller may be asleep, and armed for solicited messages alone.
    if (has_sends && cq_.is_driven_elsewhere()) cq_.driver_.load()->descriptors.wake();
    if (cq_.inbox_.empty()) return;
    inbox.unlock();
    take(false);
  }
}

void cq::impl::run_inbox() {
  for (std::unique_lock lock(inbox_mutex_); !inbox_.empty(); lock.lock()) {
    auto &next = inbox_.pop_front();
    lock.unlock();
    next.run();
  }
}

void cq::impl::serve() {
  if (is_owned_here()) return run_inbox();
  hold const held(*this, false);
}

void cq::impl::serve_other_threads() {
  run_inbox();
  if (auto *const loop = reactor::current()) loop->serve_while_blocked();
}

void cq::impl::post_job(job &posted) {
  std::unique_lock lock(inbox_mutex_);
  inbox_.push_back(posted);
  if (auto *const loop = owning_loop()) {
    return loop->post(make_job([self = shared_from_this()] {
      self->serve();
      self->finish_undriven();  // A loop that is ending runs its last jobs after it has let go of the CQ.
    }));
  }
  lock.unlock();
  auto const kept = shared_from_this();
  serve();
}

// The owning loop, if this is its thread, though the caller may be between its steps.
reactor *cq::impl::owner_on_this_thread() const {
  std::scoped_lock const lock(inbox_mutex_);
  return owning_loop() != nullptr && owning_loop()->on_own_thread() ? owning_loop() : nullptr;
}

void cq::impl::call(std::function<void()> const &function) {
  mark.refuse_if_inherited("this CQ");
  if (is_owned_here()) return function();
  if (hold const held(*this, true); held) return function();
  if (auto *const own = owner_on_this_thread()) {
    reactor::entry const entered(*own);
    run_inbox();
    own->wake_if_asleep();
    return function();
  }
  std::packaged_task<void()> task(std::cref(function));
  auto done = task.get_future();
  post_job(make_job(std::move(task)));
  while (done.wait_for(std::chrono::microseconds(100)) != std::future_status::ready) {
    if (auto *const loop = reactor::current()) loop->serve_while_blocked();
  }
  done.get();
}

bool cq::impl::help_poller() {
  contention_.fetch_add(1, std::memory_order_relaxed);
  hold const held(*this, false);
  if (held) completion_queue::poll<most_at_once>();
  return handing_poller_ != 0;
}

void cq::impl::defer(job &deferred) {
  std::scoped_lock const lock(inbox_mutex_);
  driver_ != nullptr ? hand_to_driver(deferred) : deferred_.push_back(deferred);
}

// Under inbox_mutex_. An operation may have ended before its poller began, so this is where it is redirected.
void cq::impl::hand_to_driver(job &deferred) {
  auto const *const woken = resume_elsewhere_ ? dynamic_cast<detail::waiter *>(&deferred) : nullptr;
  if (woken == nullptr) return driver_.load()->schedule(deferred);
  driver_.load()->schedule(
      make_job([hand_on = resume_elsewhere_, caller = woken->caller()] { hand_on(caller); }));
}

void cq::impl::deliver(detail::waiter &woken) {
  woken.home() != nullptr ? woken.home()->schedule(woken) : defer(woken);
}

void cq::impl::withdraw(detail::waiter &woken) {
  std::scoped_lock const lock(inbox_mutex_);
  auto *const loop = woken.home() != nullptr ? woken.home() : driver_.load();
  loop != nullptr ? loop->withdraw(woken) : woken.unlink();
}

// One at a time, so that a job which throws leaves the rest for the next poll.
void cq::impl::run_deferred() {
  for (std::unique_lock lock(inbox_mutex_); !deferred_.empty(); lock.lock()) {
    auto &next = deferred_.pop_front();
    lock.unlock();
    next.run();
  }
}

}  // namespace verbena
