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

  // Queues jobs for what has happened, and runs none. Tells whether anything had.
  virtual bool poll() = 0;
  // The same in two parts, for a loop that has nothing else to do. spin() polls up to that many times, until
  // there is news or the loop has mail, and after news gives reactor::take_only_job(). flush() sends off what
  // that job has started.
  virtual job *spin(unsigned polls) = 0;
  virtual void flush() = 0;
  // Arranges for a watched descriptor to become readable on the next news.
  virtual void arm() = 0;
  // Whether the loop must go on before it may end.
  virtual bool is_busy() const = 0;
  // The loop is ending.
  virtual void detach() = 0;
};

// The inside of a loop. Only post(), schedule() and on_own_thread() may be called from other threads.
class reactor {
 public:
  reactor(verbena::loop &face, loop_options options);
  reactor(reactor const &) = delete;

  static reactor *current() { return current_reactor(); }
  // Throws if this thread is running none.
  static reactor &required();

  verbena::loop &face() const { return face_; }
  bool is_ending() const { return ending_; }
  bool is_inherited() const { return mark_.is_inherited(); }

  // Whether this is the thread that last ran the loop, though it may be outside it now.
  bool on_own_thread() const { return thread_.load(std::memory_order_relaxed) == std::this_thread::get_id(); }

  void push(job &ready) { ready_.push_back(ready); }
  // Takes the jobs of `from` up to and including `last`.
  template <class Job>
  void push(list<Job> &from, Job &last) {
    ready_.take(from, last);
  }
  // After a source has had news. Null if several jobs are ready. News that made none, such as a completion
  // for another loop, gives one that does nothing, so that the turn does not pass for an idle one.
  job *take_only_job() { return ready_.has_one() ? &ready_.pop_front() : empty_job_if_idle(); }
  void post(job &ready);
  void schedule(job &ready) { current() == this ? push(ready) : post(ready); }
  // Takes back a job that was scheduled here and has not run.
  void withdraw(job &queued);

  // With one source and no other job, a job that is about to suspend may poll that source itself, and go on
  // if its own news comes first. That counts towards the chores, so they and the mail are not starved.
  bool has_nothing_else() const {
    return VERBENA_DETAIL_LIKELY(running_.empty() && ready_.empty() && until_chores_ > kept_for_turns_);
  }
  // The mutex orders the jobs; this only says when to take it.
  bool has_mail() const { return has_mail_.load(std::memory_order_relaxed); }
  void take_turn_in_place() { --until_chores_; }
  // How often it may poll again.
  unsigned spins_in_place() const { return spins_in_place_; }

  void add(std::shared_ptr<source> added);
  void remove(source const &removed);

  void spawn(task<void> work) { tasks_.spawn(std::move(work)); }
  void cancel_tasks();
  // Tells of a task's exception at once, where run() first waits for the other tasks.
  void on_failure(std::function<void(std::exception_ptr)> report) { tasks_.on_failure_ = std::move(report); }
  // Cancels them as an orderly end, whose errors nobody wants.
  void dismiss_tasks() { tasks_.cancel(); }
  bool has_tasks() const { return !tasks_.empty() || has_mail_; }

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

  timer_heap timers;
  descriptor_set descriptors;
  // Timers that have no other owner, and so end with the loop.
  std::list<std::shared_ptr<timer>> adopted_timers;

 private:
  struct empty_job final : job {
    void run() override {}
  };

  template <class Condition>
  void run_while(Condition condition);
  void count_sources();
  bool turn();
  bool turn_for_one();
  [[gnu::noinline]] job *empty_job_if_idle() { return ready_.empty() ? &empty_job_ : nullptr; }
  void run_job(job &next);
  void run_ready();
  void do_chores();
  void take_mail();
  bool may_sleep();
  bool settle_down();
  void wake_up(bool block);

  list<job> running_;  // what is left of this turn
  list<job> ready_;
  std::vector<std::shared_ptr<source>> sources_;
  source *only_source_ = nullptr;
  // These count a turn in place as 1, and any other as `whole_turn`.
  static constexpr int whole_turn = 3;
  int until_chores_ = 1;
  int between_chores_ = 1;
  int kept_for_turns_ = 1;  // from being taken in place: the last before the chores, or all
  unsigned spins_in_place_ = 0;
  unsigned turns_for_one_ = 0;
  bool may_spin_ = false;  // not inside another event loop
  bool asleep_ = false;
  bool turning_ = false;
  bool ending_ = false;
  clock::time_point now_;             // as of the last chores
  clock::time_point last_collected_;  // from the descriptors
  clock::time_point idle_since_;      // zero while there is work

  verbena::loop &face_;
  waiting policy_;
  spin_budget spin_;
  empty_job empty_job_;
  scope tasks_;
  process_mark mark_;
  std::shared_ptr<address> const address_ = std::make_shared<address>(*this);
  std::atomic<std::thread::id> thread_;

  std::atomic<bool> has_mail_ = false;
  std::mutex mail_mutex_;
  list<job> mail_;
  bool wants_bell_ = true;  // guarded by mail_mutex_
};

}  // namespace verbena::detail
