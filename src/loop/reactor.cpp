#include "loop/reactor.h"

#include <algorithm>
#include <climits>

#include "base/errors.h"

namespace verbena::detail {
namespace {

using namespace std::chrono_literals;

// Reading the clock costs more than a turn, and asking the descriptors far more.
constexpr int most_turns_between_chores = 64;
constexpr auto longest_between_chores = 20us;
constexpr auto collect_when_idle = 20us;
constexpr auto collect_when_busy = 1ms;

// Polling in place goes on for a NIC's round trip. It counts polls instead of reading the clock.
constexpr std::chrono::nanoseconds longest_in_place = 5us;
constexpr auto time_of_a_poll = 10ns;

// After these, a poll asks for many completions: taking them one by one would not show a backlog.
constexpr unsigned most_turns_for_one = 32;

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
  if (entered_.asleep_ && !entered_.ready_.empty()) entered_.descriptors.ring();
}

reactor::reactor(verbena::loop &face, loop_options options)
    : face_(face), policy_(options.waiting), spin_(options.spin) {}

reactor &reactor::required() {
  if (current() == nullptr) {
    throw failure(std::make_error_code(std::errc::operation_not_permitted),
                  "this needs a running loop: do it in a task under verbena::run");
  }
  return *current();
}

void reactor::post(job &ready) {
  // The bell rings under the lock, since the job may be what lets the loop be destroyed.
  std::scoped_lock const lock(mail_mutex_);
  mail_.push_back(ready);
  has_mail_ = true;
  if (std::exchange(wants_bell_, false)) descriptors.ring();
}

void reactor::withdraw(job &queued) {
  std::scoped_lock const lock(mail_mutex_);
  queued.unlink();
}

void reactor::take_mail() {
  std::scoped_lock const lock(mail_mutex_);
  ready_.take_all(mail_);
  has_mail_ = wants_bell_ = false;
}

void reactor::add(std::shared_ptr<source> added) {
  sources_.push_back(std::move(added));
  count_sources();
}

void reactor::remove(source const &removed) {
  std::erase_if(sources_, [&](auto const &each) { return each.get() == &removed; });
  count_sources();
}

void reactor::count_sources() {
  only_source_ = sources_.size() == 1 ? sources_.front().get() : nullptr;
  kept_for_turns_ = only_source_ != nullptr ? 1 : INT_MAX;
}

void reactor::cancel_tasks() {
  if (!tasks_.empty()) tasks_.cancel_children(std::errc::operation_canceled);
}

[[gnu::always_inline]] inline void reactor::run_job(job &next) {
  try {
    next.run();
  } catch (...) {
    tasks_.fail_with_current_exception();
  }
}

// Jobs that these queue wait for the next turn, so that none can starve the sources.
[[gnu::always_inline]] inline void reactor::run_ready() {
  running_.take(ready_, ready_.back());
  do {
    run_job(running_.pop_front());
  } while (!running_.empty());
}

// The shortest way from a completion to its caller. Tells whether it ran a job.
[[gnu::always_inline]] inline bool reactor::turn_for_one() {
  auto *const found = only_source_->spin(spins_in_place_);
  if (found == nullptr) {
    if (ready_.empty() && !has_mail()) do_chores();
    return false;
  }
  run_job(*found);
  return true;
}

// What the jobs of one turn start is posted by the polls that end it.
[[gnu::always_inline]] inline bool reactor::turn() {
  if (has_mail()) [[unlikely]]
    take_mail();
  until_chores_ -= whole_turn;
  if (until_chores_ <= 0) [[unlikely]]
    do_chores();
  bool worked = false;
  if (ready_.empty() && only_source_ != nullptr && spins_in_place_ != 0) {
    worked = turn_for_one();
    if (worked && ++turns_for_one_ % most_turns_for_one != 0 && only_source_ != nullptr) {
      only_source_->flush();
      return true;
    }
  }
  if (!worked && !ready_.empty()) [[likely]] {
    run_ready();
    worked = true;
  }
  for (auto const &each : sources_) worked |= each->poll();
  return worked;
}

void reactor::do_chores() {
  auto const before = std::exchange(now_, clock::now());
  between_chores_ = now_ - before > longest_between_chores
                        ? std::max(between_chores_ / 4, 1)
                        : std::min(2 * between_chores_, whole_turn * most_turns_between_chores);
  until_chores_ = between_chores_;
  if (may_spin_)
    spins_in_place_ = static_cast<unsigned>(std::min(spin_.allowance(), longest_in_place) / time_of_a_poll);
  timers.take_due(now_, ready_);
  bool const long_idle = idle_since_ != clock::time_point() && now_ - idle_since_ > collect_when_idle;
  if (now_ - last_collected_ < (long_idle ? collect_when_idle : collect_when_busy)) return;
  last_collected_ = now_;
  descriptors.collect(ready_, false);
}

// Arm, then poll again: news from just before the arming raises no event.
bool reactor::settle_down() {
  for (auto const &each : sources_) each->arm();
  bool news = false;
  for (auto const &each : sources_) news |= each->poll();
  if (news || !ready_.empty()) return false;
  if (auto const due = timers.earliest()) descriptors.set_alarm(*due);
  std::scoped_lock const lock(mail_mutex_);
  return wants_bell_ = mail_.empty();
}

void reactor::wake_up(bool block) {
  asleep_ = false;
  descriptors.collect(ready_, block);
  last_collected_ = now_ = clock::now();
  timers.take_due(now_, ready_);
  take_mail();
}

// Called after an idle turn. Uses the clock of the chores, so that spinning stays cheap.
bool reactor::may_sleep() {
  if (policy_ == waiting::sleep || (policy_ == waiting::adaptive && sources_.empty())) return true;
  if (until_chores_ != between_chores_) return false;
  if (idle_since_ == clock::time_point()) idle_since_ = now_;
  if (policy_ == waiting::busy_poll || now_ - idle_since_ < spin_.allowance()) return false;
  spin_.was_wasted();
  return true;
}

template <class Condition>
void reactor::run_while(Condition condition) {
  turning const inside(turning_);
  may_spin_ = policy_ != waiting::sleep;
  while (condition()) {
    if (turn()) {
      if (idle_since_ == clock::time_point()) continue;
      spin_.paid_off();
    } else if (!may_sleep()) {
      continue;
    } else if (condition() && settle_down()) {
      wake_up(true);
    }
    idle_since_ = {};
  }
}

void reactor::run(task<void> work) {
  if (turning_) throw std::logic_error("a loop was run from inside itself");
  entry const entered(*this);
  spawn(std::move(work));
  run_while([&] { return has_tasks(); });
  tasks_.verdict(0, false);
}

bool reactor::step() {
  entry const entered(*this);
  turning const inside(turning_);
  may_spin_ = false;
  spins_in_place_ = 0;
  if (asleep_) wake_up(false);
  bool const worked = turn();
  if (tasks_.empty()) tasks_.verdict(0, false);
  return worked;
}

bool reactor::prepare_to_sleep() {
  entry const entered(*this);
  asleep_ = true;
  if (settle_down()) return true;
  descriptors.ring();
  return false;
}

void reactor::shut_down() {
  entry const entered(*this);
  ending_ = true;
  dismiss_tasks();
  do {
    run_while(
        [&] { return has_tasks() || !ready_.empty() || std::ranges::any_of(sources_, &source::is_busy); });
    address_->close();
    auto const detached = std::exchange(sources_, {});
    count_sources();
    for (auto const &each : detached) each->detach();
  } while (has_mail_ || !ready_.empty());
  // A thread that has just posted may still be inside post().
  std::scoped_lock const lock(mail_mutex_);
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
