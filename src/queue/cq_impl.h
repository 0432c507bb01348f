#pragma once

#include <verbena/cq.h>

#include <deque>

#include "datapath/completion_queue.h"
#include "loop/reactor.h"
#include "verbs/device_impl.h"

namespace verbena {
namespace detail {

// Something of a QP's that runs on whichever loop drives its CQ: a keep-alive timer, a socket's watcher.
class loop_hook : public link {
 public:
  virtual ~loop_hook() = default;
  // On that loop's thread, when it starts and stops driving.
  virtual void arrive() = 0;
  virtual void leave() = 0;
  // The QP has failed or is closing.
  virtual void part(std::error_code /*reason*/) {}
};

struct cq_handles {
  static constexpr std::uint32_t roomy_size = 4096;

  cq_handles(std::shared_ptr<device> parent, std::size_t entries);

  std::shared_ptr<device> const opened;
  native<ibv_comp_channel, ibv_destroy_comp_channel> const channel;
  cq_credits::limits sizes;
  native<ibv_cq, ibv_destroy_cq> handle;
};

}  // namespace detail

// The wrapper around the data path, which gives it one owner at a time:
//
//   driven by      the owner is                  a call from elsewhere
//   a loop         that loop's thread, no lock   waits in the inbox for that loop
//   a cq_poller    whoever holds lock_           takes the lock, or leaves itself to the holder
//   nothing        whoever holds lock_           the same
//
// Only the library's own code runs under the lock. Users' coroutines and callbacks are deferred, to the
// driver or to the next cq::poll. Locks nest in this order: lock_, an SRQ's, a QP's, inbox_mutex_, a loop's.
class cq::impl final : public detail::cq_handles,
                       public detail::completion_queue,
                       public detail::source,
                       public std::enable_shared_from_this<cq::impl> {
 public:
  using resumer = std::function<void(std::coroutine_handle<>)>;

  impl(std::shared_ptr<device> parent, cq_options const &options);

  // The owner, in cq_owner.cpp. From any thread.

  detail::reactor *owning_loop() const { return owning_loop_.load(std::memory_order_relaxed); }
  // Only the owner can see itself here, so no ordering is needed.
  bool is_owned_here() const override {
    return owning_loop() != nullptr ? owning_loop() == detail::reactor::current()
                                    : holder_.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }
  // Whether the fiber may use the data path itself. One with no home is a hand-over's, and goes with the CQ.
  bool is_owned_by(detail::fiber const *chain) const {
    return chain != nullptr && (chain->home == nullptr || chain->home == owning_loop()) && is_owned_here();
  }

  // Runs `function` on the owner, soon. It never blocks.
  template <class Function>
  void post(Function function) {
    if (is_owned_here()) return function();
    post_job(detail::make_job(std::move(function)));
  }
  // The same, and returns when it has. Meanwhile this thread serves the calls that others make on it.
  void call(std::function<void()> const &function);
  // Runs `function` as the owner and on the driver's thread, soon.
  template <class Function>
  void post_to_driver(Function function) {
    defer(detail::make_job([self = shared_from_this(), function = std::move(function)]() mutable {
      // Only the owner can be sure of the driver, and only the driver may wait for the owner.
      bool has_run = false;
      if (!self->is_driven_elsewhere()) {
        self->call([&] {
          has_run = !self->is_driven_elsewhere();
          if (has_run) function();
        });
      }
      if (!has_run) self->post_to_driver(std::move(function));
    }));
  }
  // On the owner: runs a job of the library's, or resumes a waiter that is at home, soon.
  void schedule(detail::job &ready) {
    owning_loop() != nullptr ? owning_loop()->push(ready) : local_.push_back(ready);
  }
  template <class Job>
  void schedule_all(detail::list<Job> &ready) {
    if (ready.empty()) return;
    owning_loop() != nullptr ? owning_loop()->push_all(ready) : local_.take(ready, ready.back());
  }
  // Queues a job that must not run under the lock.
  void defer(detail::job &deferred);
  // Resumes a caller from elsewhere: on its own loop, or with none where the CQ is driven.
  void deliver(detail::waiter &woken);
  void withdraw(detail::waiter &woken);
  // Has a thread that the poller resumes coroutines on do a round itself. Tells whether it could.
  bool help_poller();
  // Which poller hands its coroutines to other threads, or 0.
  std::uint64_t handing_poller() const { return handing_poller_; }

  // The driver, in cq_driver.cpp.

  // The current loop, if there is one: now if nothing drives the CQ, or else when its driver ends.
  void attach_to_current_loop();
  // Tells whether nothing was driving it.
  bool attach_to_poller(resumer resume) {
    return attach(detail::reactor::required(), false, std::move(resume));
  }
  // Lets the driver forget the CQ.
  void retire();
  // With no driver, runs the deferred jobs and drains the QPs that have failed.
  void finish_undriven();
  // For post_to_driver().
  void add_hook(detail::loop_hook &added);

  // The rest, in cq.cpp.

  void deliver_raw(ibv_wc const &completion);
  std::size_t take_raw(std::span<ibv_wc> into);
  void set_callback(std::function<void(ibv_wc const &)> callback);
  // The CQ can no longer be trusted, and is never polled again.
  void mark_broken(error const &why);
  std::optional<error> breakage() const;

  detail::process_mark const mark;
  // An SRQ can put its whole depth into any CQ that one of its QPs uses. By SRQ, how many do.
  std::unordered_map<void const *, std::uint32_t> srq_users;
  std::mutex srq_users_mutex;

 private:
  class hold;

  template <class Trigger, auto Member>
  struct calling final : Trigger {
    explicit calling(impl &of) : self(of) {}
    void run() override { (self.*Member)(); }
    impl &self;
  };

  bool poll() override;
  bool arm() override;
  void serve() override;
  void disown() override;
  bool is_busy() const override { return is_ticking_; }
  void detach() override;

  void give_up(char const *doing, int number) override;
  void start_ticking() override;
  void serve_other_threads() override;

  bool is_driven_elsewhere() const { return driver_ != nullptr && driver_ != detail::reactor::current(); }
  void set_owner(detail::reactor *loop);
  bool attach(detail::reactor &loop, bool owning, resumer resume);
  bool stand_by(detail::reactor &loop);
  bool poll_as_poller();
  bool poll_undriven();
  void post_job(detail::job &posted);
  void hand_to_driver(detail::job &deferred);
  detail::reactor *owner_on_this_thread() const;
  void run_inbox();
  void run_deferred();
  void tick();
  void read_channel();
  void read_device_events() { events_.drain(); }

  std::atomic<detail::reactor *> owning_loop_ = nullptr;  // changed under both mutexes
  bool was_busy_ = false;
  detail::event_hub &events_;
  std::optional<bool> armed_for_solicited_;
  std::atomic<bool> is_ticking_ = false;
  calling<detail::timer, &impl::tick> ticker_{*this};
  calling<detail::watcher, &impl::read_channel> channel_watcher_{*this};
  calling<detail::watcher, &impl::read_device_events> event_watcher_{*this};
  detail::list<detail::loop_hook> hooks_;

  std::mutex lock_;
  std::atomic<std::thread::id> holder_;
  detail::list<detail::job> local_;  // run before the lock is let go
  std::atomic<bool> retired_ = false;
  unsigned undriven_polls_ = 0;
  alignas(64) std::atomic<unsigned> contention_ = 0;  // of threads that want the poller to keep off
  alignas(64) unsigned contention_seen_ = 0;

  mutable std::mutex inbox_mutex_;
  std::atomic<detail::reactor *> driver_ = nullptr;  // changed under both mutexes
  std::atomic<std::uint64_t> handing_poller_ = 0;
  resumer resume_elsewhere_;
  std::vector<std::weak_ptr<detail::reactor::address>> successors_;
  detail::list<detail::job> inbox_;
  detail::list<detail::job> deferred_;
  std::deque<ibv_wc> raw_;
  std::shared_ptr<std::function<void(ibv_wc const &)> const> callback_;
  std::optional<error> breakage_;
};

// Makes this thread the owner, unless a loop is. Before it lets go, it sends off all that was started.
class cq::impl::hold {
 public:
  hold(impl &of, bool may_wait);
  hold(hold const &) = delete;
  ~hold();

  explicit operator bool() const { return lock_.owns_lock(); }

 private:
  bool take(bool may_wait);

  impl &cq_;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace verbena
