#pragma once

#include <verbena/loop.h>
#include <verbena/scope.h>

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "loop/descriptor_set.h"
#include "loop/spin_budget.h"
#include "loop/timer_heap.h"

namespace verbena::detail {

// A job that calls a function once and frees itself.
template <class Function>
job &make_job(Function function) {
  struct once final : job {
    explicit once(Function &&kept) : call(std::move(kept)) {}
    void run() override { std::unique_ptr<once>(this)->call(); }
    Function call;
  };
  return *new once(std::move(function));
}

// Something that a loop asks for news on every turn: a completion queue.
class source {
 public:
  virtual ~source() = default;

  // Sends off what was started, and resumes those whose wait is over. Tells whether there were any.
  virtual bool poll() = 0;
  // Arranges for a watched descriptor to become readable on the next news. Tells whether there is some
  // already.
  virtual bool arm() = 0;
  // Does what other threads wait for, and resumes nobody.
  virtual void serve() = 0;
  // In a forked child, which must leave the parent's work alone.
  virtual void disown() = 0;
  // Whether the loop must go on before it may end.
  virtual bool is_busy() const = 0;
  // The loop is ending.
  virtual void detach() = 0;

  clock::time_point last_worked;  // for its loop
};

// The hidden half of a loop. Only post(), schedule() and on_own_thread() may be called from other threads.
class reactor {
 public:
  reactor(verbena::loop &face, loop_options options);
  reactor(reactor const &) = delete;

  static reactor *current() { return current_reactor(); }
  // Throws if this thread is running none.
  static reactor &required();

  verbena::loop &face() const { return face_; }
  bool is_inherited() const { return mark_.is_inherited(); }
  void refuse_if_inherited() const { mark_.refuse_if_inherited("this loop"); }

  // Whether this is the thread that last ran the loop, though it may be outside it now.
  bool on_own_thread() const { return thread_.load(std::memory_order_relaxed) == std::this_thread::get_id(); }

  void push(job &ready) {
    ready_.push_back(ready);
    end_idle_rounds();
  }
  // It is not empty.
  template <class Job>
  void push_all(list<Job> &ready) {
    ready_.take(ready, ready.back());
    end_idle_rounds();
  }
  void post(job &ready);
  void schedule(job &ready) { current() == this ? push(ready) : post(ready); }
  // Takes back a job that was scheduled here and has not run.
  void withdraw(job &queued);

  // While the loop has one source awake and no job, that source may go round again without a turn, and so may
  // an await inside it. The rounds count towards the housekeeping, so that and the inbox are not starved.
  bool take_idle_round() { return VERBENA_DETAIL_LIKELY(--idle_rounds_ >= 0); }
  // How often an await may poll again in such a round.
  unsigned spins_in_place() const { return spins_in_place_; }
  // Work that was started between two steps must reach a foreign event loop that waits on our descriptor.
  void wake_if_asleep() const {
    if (asleep_) descriptors.wake();
  }
  // For a thread that is blocked on another, which may be blocked on this one.
  void serve_while_blocked();
  // The last resort of two loops that each wait for a task of the other's to end.
  void turn_while_blocked();
  std::vector<scope *> dying_scopes;
  std::atomic<bool> awaits_another_loop = false;

  void add(std::shared_ptr<source> added);
  void remove(source const &removed);

  void spawn(task<void> work) { tasks_.spawn(std::move(work)); }
  void cancel_tasks();
  // Tells of a task's exception at once, where run() first waits for the other tasks.
  void on_failure(std::function<void(std::exception_ptr)> report) { tasks_.on_failure_ = std::move(report); }
  // Cancels them as an orderly end, whose errors nobody wants.
  void dismiss_tasks() { tasks_.cancel(); }
  bool has_tasks() const { return !tasks_.empty() || has_inbox_jobs_; }

  void run(task<void> work);
  bool step();
  bool prepare_to_sleep();
  void shut_down();

  // Lets another thread post to a loop that may have ended.
  class address {
   public:
    explicit address(reactor &loop) : loop_(&loop) {}

    template <class Function>
    void post(Function function) {
      std::scoped_lock const lock(mutex_);
      if (loop_ != nullptr) loop_->post(make_job(std::move(function)));
    }
    void close() {
      std::scoped_lock const lock(mutex_);
      loop_ = nullptr;
    }

   private:
    std::mutex mutex_;
    reactor *loop_;
  };
  std::shared_ptr<address> const &own_address() const { return address_; }

  // Makes this the current loop while it lives.
  class entry {
   public:
    explicit entry(reactor &entered);
    entry(entry const &) = delete;
    ~entry();

   private:
    reactor &entered_;
    reactor *outer_;
  };

  // Jobs that run when the loop is destroyed, for what keeps tasks of its own on it.
  list<job> at_end;
  timer_heap timers;
  descriptor_set descriptors;
  // Timers that have no other owner, and so end with the loop.
  std::list<std::shared_ptr<timer>> adopted_timers;

 private:
  template <class Condition>
  void run_while(Condition condition);
  static void disown_in_child() noexcept;
  void end_idle_rounds() { until_housekeeping_ += std::max(std::exchange(idle_rounds_, 0), 0); }
  // The mutex orders the jobs; this only says when to take it.
  bool has_inbox_jobs() const { return has_inbox_jobs_.load(std::memory_order_relaxed); }
  bool has_jobs() const { return !ready_.empty() || !running_.empty(); }
  bool turn();
  void run_ready();
  void do_housekeeping();
  void rest_quiet_sources();
  void take_inbox();
  bool may_sleep();
  bool arm_for_sleep();
  void wake_up(bool block);

  list<job> running_;  // what is left of this turn
  list<job> ready_;
  std::vector<std::shared_ptr<source>> sources_;
  std::size_t awake_ = 0;       // The sources after these are polled only at housekeeping.
  int until_housekeeping_ = 1;  // in turns and idle rounds
  int between_housekeeping_ = 1;
  int idle_rounds_ = 0;  // on loan from until_housekeeping_
  unsigned spins_in_place_ = 0;
  bool has_fresh_clock_ = false;
  bool may_spin_ = false;  // not inside another event loop
  bool asleep_ = false;
  bool turning_ = false;
  clock::time_point now_;             // as of the last housekeeping
  clock::time_point last_collected_;  // from the descriptors
  clock::time_point idle_since_;      // zero while there is work

  verbena::loop &face_;
  waiting policy_;
  spin_budget spin_;
  scope tasks_;
  process_mark mark_;
  std::shared_ptr<address> const address_ = std::make_shared<address>(*this);
  std::atomic<std::thread::id> thread_;

  std::atomic<bool> has_inbox_jobs_ = false;
  std::mutex inbox_mutex_;
  list<job> inbox_;
  bool wants_wakeup_ = true;  // guarded by inbox_mutex_
};

}  // namespace verbena::detail
