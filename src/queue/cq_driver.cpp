// A CQ as a source of its driver's loop, and with no driver.
#include "base/errors.h"
#include "queue/cq_impl.h"

namespace verbena {

using namespace std::chrono_literals;
using detail::make_job;
using detail::reactor;
using detail::watcher;

bool cq::impl::poll() {
  auto *const loop = owning_loop();
  if (loop == nullptr) [[unlikely]]
    return poll_as_poller();
  post_pending();
  // After a lull, one: asking for a second would have the device look at another cache line first.
  completion_queue::poll<most_at_once>(std::exchange(was_busy_, false) ? most_at_once : 1);
  if (ended.empty()) return !is_quiet();
  do {
    resume_ended();
    post_pending();
    if (!loop->take_idle_round()) return was_busy_ = true;
    completion_queue::poll<most_at_once>();
  } while (!ended.empty());
  return true;
}

// While other threads do their own rounds, taking the lock would only be in their way.
bool cq::impl::poll_as_poller() {
  if (auto const contention = contention_.load(std::memory_order_relaxed);
      std::exchange(contention_seen_, contention) != contention) {
    for (auto const until = clock::now() + 5us; clock::now() < until;) std::this_thread::yield();
    return true;
  }
  hold const held(*this, false);
  return !held || completion_queue::poll<most_at_once>() != 0;
}

// Tells whether nothing drives the CQ, and some deadline is left.
bool cq::impl::poll_undriven() {
  constexpr unsigned polls_between_events = 1024;
  if (is_owned_here()) return false;
  bool is_draining = false;
  if (hold const held(*this, true); held && driver_ == nullptr) {
    poll_all();
    check_deadlines();
    is_draining = has_deadlines();
    if (is_draining || ++undriven_polls_ % polls_between_events == 0) events_.drain();
  }
  run_deferred();
  return is_draining;
}

void cq::impl::finish_undriven() {
  while (driver_ == nullptr && poll_undriven()) std::this_thread::yield();
}

// Arm, then poll again: news from just before the arming raises no event.
bool cq::impl::arm() {
  bool news = false;
  call([&] {
    post_pending();
    bool const solicited = counts_senders && recall_credits(detail::side::sends, 1);
    // An arming for everything covers the solicited too.
    if (!breakage() && (!armed_for_solicited_ || (*armed_for_solicited_ && !solicited))) {
      if (int const error = ibv_req_notify_cq(handle.get(), solicited ? 1 : 0); error != 0)
        give_up("arm", error);
      armed_for_solicited_ = solicited;
    }
    news = completion_queue::poll<most_at_once>() != 0 || !is_quiet();
  });
  return news;
}

void cq::impl::read_channel() {
  ibv_cq *signalled = nullptr;
  void *ignored = nullptr;
  if (ibv_get_cq_event(channel.get(), &signalled, &ignored) == 0) {
    ibv_ack_cq_events(signalled, 1);
    armed_for_solicited_.reset();
  } else if (errno != EAGAIN && errno != EINTR) {
    give_up("read an event of", errno);
    channel_watcher_.stop();
  }
}

void cq::impl::start_ticking() {
  if (is_ticking_.exchange(true)) return;
  post_to_driver([this] {
    if (driver_ != nullptr) ticker_.start(detail::after(1ms));
  });
}

void cq::impl::tick() {
  call([this] {
    check_deadlines();
    is_ticking_ = has_deadlines();
    if (is_ticking_) ticker_.start(detail::after(1ms));
  });
}

void cq::impl::set_owner(reactor *loop) {
  background.live_home = loop;
  owning_loop_ = loop;
  owner = loop != nullptr ? static_cast<void const *>(loop) : this;
}

void cq::impl::disown() {
  if (owning_loop() != nullptr) forget_all_work();
  set_owner(nullptr);
  stop_polling();
}

void cq::impl::attach_to_current_loop() {
  mark.refuse_if_inherited("this QP or CQ");
  auto *const loop = reactor::current();
  if (loop == nullptr || is_owned_here()) return;
  while (driver_ != loop && !stand_by(*loop) && !retired_) attach(*loop, true, {});
}

// Tells whether there is a driver to succeed. Without a successor, its end would strand our operations.
bool cq::impl::stand_by(reactor &loop) {
  std::scoped_lock const lock(inbox_mutex_);
  if (driver_ == nullptr) return false;
  std::erase_if(successors_,
                [&](auto const &each) { return each.expired() || each.lock() == loop.own_address(); });
  successors_.push_back(loop.own_address());
  return true;
}

bool cq::impl::attach(reactor &loop, bool owning, resumer resume) {
  static std::atomic<std::uint64_t> pollers = 0;
  {
    hold const held(*this, true);
    if (!held || driver_ != nullptr || retired_) return false;
    channel_watcher_.start(channel->fd, watcher::interest::readable);
    event_watcher_.start(events_.fd(), watcher::interest::readable);
    if (is_ticking_) ticker_.start(detail::after(1ms));
    loop.add(shared_from_this());
    std::unique_lock inbox(inbox_mutex_);
    driver_ = &loop;
    if (owning) set_owner(&loop);
    while (owning && !local_.empty()) loop.push(local_.pop_front());
    handing_poller_ = resume ? ++pollers : 0;
    resume_elsewhere_ = std::move(resume);
    while (!deferred_.empty()) hand_to_driver(deferred_.pop_front());
    inbox.unlock();
    for (auto &each : hooks_) each.arrive();
  }
  serve();
  return true;
}

void cq::impl::detach() {
  {
    std::scoped_lock const lock(lock_);
    for (auto &each : hooks_) each.leave();
    channel_watcher_.stop();
    event_watcher_.stop();
    ticker_.stop();
    std::scoped_lock const inbox(inbox_mutex_);
    driver_ = nullptr;
    set_owner(nullptr);
    handing_poller_ = 0;
    resume_elsewhere_ = nullptr;
    for (auto const &each : std::exchange(successors_, {})) {
      if (auto const loop = each.lock())
        loop->post([self = shared_from_this()] { self->attach_to_current_loop(); });
    }
  }
  // A QP may have been dropped since the loop last looked.
  finish_undriven();
}

void cq::impl::retire() {
  retired_ = true;
  defer(make_job([self = shared_from_this()] {
    auto *const loop = reactor::current();
    if (loop == nullptr || self->driver_ != loop) return;
    self->detach();
    loop->remove(*self);
  }));
  finish_undriven();
}

void cq::impl::add_hook(detail::loop_hook &added) {
  hooks_.push_back(added);
  if (driver_ != nullptr) added.arrive();
}

}  // namespace verbena
