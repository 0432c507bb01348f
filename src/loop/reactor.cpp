#include "loop/reactor.h"

#include <pthread.h>

#include <algorithm>

#include "base/errors.h"

namespace verbena::detail {
namespace {

using namespace std::chrono_literals;

// Reading the clock costs more than a turn, and asking the descriptors far more.
constexpr int most_turns_between_housekeeping = 256;
constexpr auto longest_between_housekeeping = 20us;
constexpr auto collect_when_idle = 20us;
constexpr auto collect_when_busy = 1ms;

// Polling in place goes on for a NIC's round trip. It counts polls instead of reading the clock.
constexpr std::chrono::nanoseconds longest_in_place = 5us;
constexpr auto time_of_a_poll = 10ns;

// Turns do not nest: a job that ran the loop would resume coroutines from inside another.
class turning {
 public:
  explicit turning(bool &flag) : flag_(flag) {
    if (std::exchange(flag, true)) throw std::logic_error("a loop was run or stepped from inside itself");
  }
  ~turning() { flag_ = false; }

 private:
  bool &flag_;
};

}  // namespace

constinit thread_local reactor *thread_state::running = nullptr;

reactor::entry::entry(reactor &entered)
    : entered_(entered), outer_(std::exchange(thread_state::running, &entered)) {
  entered.thread_.store(std::this_thread::get_id(), std::memory_order_relaxed);
}

reactor::entry::~entry() {
  thread_state::running = outer_;
  // Work queued from outside a turn must reach a foreign event loop that is waiting on our descriptor.
  if (entered_.asleep_ && !entered_.ready_.empty()) entered_.descriptors.wake();
}

reactor::reactor(verbena::loop &face, loop_options options)
    : face_(face), policy_(options.waiting), spin_(options.spin) {
  [[maybe_unused]] static int const registered = pthread_atfork(nullptr, nullptr, disown_in_child);
}

// A task that forks goes on in the child, whose operations must be refused and whose next turn must fail.
void reactor::disown_in_child() noexcept {
  auto *const loop = current();
  if (loop == nullptr) return;
  for (auto const &each : loop->sources_) each->disown();
  loop->until_housekeeping_ = loop->idle_rounds_ = 0;
}

reactor &reactor::required() {
  if (current() == nullptr) {
    throw failure(std::make_error_code(std::errc::operation_not_permitted),
                  "this needs a running loop: do it in a task under verbena::run");
  }
  return *current();
}

void reactor::post(job &ready) {
  // The eventfd is written under the lock, since the job may be what lets the loop be destroyed.
  std::scoped_lock const lock(inbox_mutex_);
  inbox_.push_back(ready);
  has_inbox_jobs_ = true;
  if (std::exchange(wants_wakeup_, false)) descriptors.wake();
}

void reactor::withdraw(job &queued) {
  std::scoped_lock const lock(inbox_mutex_);
  queued.unlink();
}

void reactor::take_inbox() {
  std::scoped_lock const lock(inbox_mutex_);
  ready_.take_all(inbox_);
  has_inbox_jobs_ = wants_wakeup_ = false;
}

void reactor::add(std::shared_ptr<source> added) {
  sources_.push_back(std::move(added));
  awake_ = sources_.size();
  end_idle_rounds();
}

void reactor::remove(source const &removed) {
  std::erase_if(sources_, [&](auto const &each) { return each.get() == &removed; });
  awake_ = sources_.size();
}

void reactor::serve_while_blocked() {
  for (auto const &each : std::vector(sources_)) each->serve();
}

// The tasks of a scope that is being destroyed must not run: their parent's later variables are gone.
void reactor::turn_while_blocked() {
  for (auto *each : std::vector(dying_scopes)) each->destroy_children();
  turn();
}

void reactor::cancel_tasks() {
  if (!tasks_.empty()) tasks_.cancel_children(std::errc::operation_canceled);
}

// Jobs that these queue wait for the next turn, so that none can starve the sources.
void reactor::run_ready() {
  running_.take_all(ready_);
  while (!running_.empty()) running_.pop_front().run();
}

// What the jobs of one turn start is posted by the polls that end it.
bool reactor::turn() {
  if (has_inbox_jobs()) [[unlikely]]
    take_inbox();
  bool const polls_all = --until_housekeeping_ <= 0;
  if (polls_all) [[unlikely]]
    do_housekeeping();
  bool worked = has_jobs();
  try {
    if (worked) run_ready();
    if (awake_ == 1 && ready_.empty()) idle_rounds_ = std::exchange(until_housekeeping_, 0);
    // Whoever is resumed may add one.
    for (std::size_t index = 0; index < (polls_all ? sources_.size() : awake_); ++index) {
      if (!sources_[index]->poll()) continue;
      worked = true;
      sources_[index]->last_worked = now_;
      if (index >= awake_) awake_ = sources_.size();
    }
  } catch (...) {
    tasks_.fail_with_current_exception();
    worked = true;
  }
  end_idle_rounds();
  return worked;
}

void reactor::do_housekeeping() {
  refuse_if_inherited();
  has_fresh_clock_ = true;
  auto const before = std::exchange(now_, clock::now());
  between_housekeeping_ = now_ - before > longest_between_housekeeping
                              ? std::max(between_housekeeping_ / 4, 1)
                              : std::min(2 * between_housekeeping_, most_turns_between_housekeeping);
  until_housekeeping_ = between_housekeeping_;
  if (may_spin_)
    spins_in_place_ = static_cast<unsigned>(std::min(spin_.limit(), longest_in_place) / time_of_a_poll);
  if (may_spin_) rest_quiet_sources();
  timers.take_due(now_, ready_);
  bool const long_idle = idle_since_ != clock::time_point() && now_ - idle_since_ > collect_when_idle;
  if (now_ - last_collected_ < (long_idle ? collect_when_idle : collect_when_busy)) return;
  last_collected_ = now_;
  descriptors.collect(ready_, false);
}

// Thousands of idle connections fill several CQs, which must not slow a busy one. An idle loop polls them
// all.
void reactor::rest_quiet_sources() {
  auto const quiet =
      std::ranges::partition(sources_, [&](auto const &each) { return now_ - each->last_worked < 1ms; });
  awake_ = sources_.size() - (quiet.size() != sources_.size() ? quiet.size() : 0);
}

bool reactor::arm_for_sleep() {
  awake_ = sources_.size();
  bool news = false;
  for (auto const &each : sources_) news |= each->arm();
  if (news || has_jobs()) return false;
  if (auto const due = timers.earliest()) descriptors.set_alarm(*due);
  std::scoped_lock const lock(inbox_mutex_);
  return wants_wakeup_ = inbox_.empty();
}

void reactor::wake_up(bool block) {
  asleep_ = false;
  descriptors.collect(ready_, block);
  last_collected_ = now_ = clock::now();
  // A loop that sleeps may have a budget of few turns, and only the housekeeping sees that end.
  until_housekeeping_ = between_housekeeping_ = 4;
  timers.take_due(now_, ready_);
  take_inbox();
}

// Called after an idle turn. Uses the clock of the housekeeping, so that spinning stays cheap.
bool reactor::may_sleep() {
  if (policy_ == waiting::sleep || (policy_ == waiting::adaptive && sources_.empty())) return true;
  if (!std::exchange(has_fresh_clock_, false)) return false;
  if (idle_since_ == clock::time_point()) idle_since_ = now_;
  if (policy_ == waiting::busy_poll || now_ - idle_since_ < spin_.limit()) return false;
  spin_.was_wasted();
  return true;
}

template <class Condition>
void reactor::run_while(Condition condition) {
  turning const inside(turning_);
  may_spin_ = policy_ != waiting::sleep;
  while (condition()) {
    if (turn()) {
      has_fresh_clock_ = false;
      if (idle_since_ == clock::time_point()) continue;
      spin_.paid_off();
    } else if (!may_sleep()) {
      continue;
    } else if (condition() && arm_for_sleep()) {
      wake_up(true);
    }
    idle_since_ = {};
  }
}

void reactor::run(task<void> work) {
  if (turning_) throw std::logic_error("a loop was run from inside itself");
  refuse_if_inherited();
  entry const entered(*this);
  spawn(std::move(work));
  run_while([&] { return has_tasks(); });
  tasks_.verdict(0, false);
}

bool reactor::step() {
  refuse_if_inherited();
  entry const entered(*this);
  turning const inside(turning_);
  may_spin_ = false;
  awake_ = sources_.size();
  spins_in_place_ = 0;
  if (asleep_) wake_up(false);
  bool const worked = turn();
  if (tasks_.empty()) tasks_.verdict(0, false);
  return worked;
}

bool reactor::prepare_to_sleep() {
  entry const entered(*this);
  asleep_ = true;
  if (arm_for_sleep()) return true;
  descriptors.wake();
  return false;
}

void reactor::shut_down() {
  entry const entered(*this);
  dismiss_tasks();
  do {
    run_while([&] { return has_tasks() || has_jobs() || std::ranges::any_of(sources_, &source::is_busy); });
    if (!at_end.empty()) {
      ready_.take_all(at_end);
      continue;
    }
    address_->close();
    auto const detached = std::exchange(sources_, {});
    awake_ = 0;
    for (auto const &each : detached) each->detach();
    // A coroutine that a CQ resumed as it left may have brought it back.
  } while (has_inbox_jobs_ || has_jobs() || !sources_.empty());
  // A thread that has just posted may still be inside post().
  std::scoped_lock const lock(inbox_mutex_);
}

void run_soon(job &queued) { reactor::required().push(queued); }

void timer::start(clock::time_point due) {
  auto &loop = reactor::required();
  stop();
  loop.timers.add(*this, loop, due);
}

void timer::stop() {
  if (loop_ != nullptr) loop_->timers.remove(*this);
  unlink();
}

void watcher::start(int fd, interest wanted) {
  auto &loop = reactor::required();
  stop();
  loop.descriptors.add(*this, loop, fd, wanted);
}

void watcher::stop() {
  if (loop_ != nullptr) loop_->descriptors.remove(*this);
  unlink();
}

}  // namespace verbena::detail
