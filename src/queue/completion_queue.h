#pragma once

#include <verbena/cq.h>

#include <deque>
#include <future>
#include <unordered_map>

#include "loop/reactor.h"
#include "queue/completion_room.h"
#include "queue/operation_queue.h"
#include "verbs/open_port.h"

namespace verbena::detail {

class work_queue;

// Something of a QP's that runs on whichever loop drives its CQ: a keep-alive timer, a socket's watcher.
class resident : public link {
 public:
  virtual ~resident() = default;
  // On that loop's thread, when it starts and stops driving.
  virtual void arrive() = 0;
  virtual void leave() = 0;
  // The QP has failed or is closing.
  virtual void part(std::error_code /*reason*/) {}
};

// The inside of a cq. It also decides who may touch the queues that complete into it:
//
//   driven by      the right belongs to         an operation from elsewhere
//   a loop         that loop's thread, no lock  is handed to the loop
//   a cq_poller    whoever holds mutex_         is posted at once
//   nothing        whoever holds mutex_         is posted at once
//
// Nobody is resumed and no callback runs under that right. They are queued as jobs for the driver, or for
// the next cq::poll. Locks nest in this order: mutex_, an SRQ's, a QP's, mail_mutex_, a loop's.
class completion_queue final : public source, public std::enable_shared_from_this<completion_queue> {
 public:
  static constexpr std::uint32_t longest_chain = 128;
  static constexpr std::uint32_t most_entries = 64;  // in one request

  using resumer = std::function<void(std::coroutine_handle<>)>;

  completion_queue(std::shared_ptr<device> opened, cq_options const &options);

  std::shared_ptr<device> const &device_ptr() const { return device_; }
  ibv_cq *native_handle() const { return handle_.get(); }
  event_hub &events() const { return events_; }
  bool is_inherited() const { return mark_.is_inherited(); }

  // Who drives it, in completion_driver.cpp. From any thread.

  reactor *owner() const { return owner_.load(std::memory_order_relaxed); }
  // Only the owning thread can see itself here, so no ordering is needed.
  bool is_owned_here() const { return owner() == reactor::current() && owner() != nullptr; }
  // The same, but no loop's address if there is no owner or the CQ is broken.
  std::atomic<void const *> const &sound_owner() const { return sound_owner_; }

  bool is_driven_elsewhere() const { return driver_ != nullptr && driver_ != reactor::current(); }

  // The current loop, if there is one: now if nothing drives the CQ, or else when its driver ends.
  void attach_to_current_loop();
  // Tells whether nothing was driving it.
  bool attach_to_poller(resumer resume) { return attach(reactor::required(), false, std::move(resume)); }
  // Lets the driver forget the CQ.
  void retire();

  // Runs `function` with the right, unless a loop has it. Tells whether it did.
  template <class Function>
  bool try_locked(Function &&function) {
    std::scoped_lock const lock(mutex_);
    if (owner() != nullptr) return false;
    function();
    flush_locked();
    return true;
  }

  // Runs `function` with the right and on the driver's thread, soon.
  template <class Function>
  void later(Function function) {
    defer(make_job([self = shared_from_this(), function = std::move(function)]() mutable {
      if (!self->try_as_driver(function)) self->later(std::move(function));
      // A loop that is ending runs its last jobs after it has let go of the CQ.
      if (reactor::current() != nullptr && reactor::current()->is_ending()) self->finish_undriven();
    }));
  }

  // The same, now, for a caller that is on the driver's thread. Tells whether it was.
  template <class Function>
  bool try_as_driver(Function &&function) {
    if (is_owned_here()) {
      function();
      return true;
    }
    std::scoped_lock const lock(mutex_);
    if (is_driven_elsewhere()) return false;
    function();
    flush_locked();
    return true;
  }

  // Runs `function` with the right, and returns when it has. Blocks for a turn of another thread's loop.
  void call(std::function<void()> const &function);

  // Queues a job for the driver, or for the next cq::poll.
  void defer(job &deferred);
  void resume(operation &ended);
  void withdraw(operation &ended);

  // With no driver, runs the deferred jobs and drains the QPs that are closing.
  void finish_undriven();

  std::size_t take_raw(std::span<ibv_wc> into);
  void set_callback(std::function<void(ibv_wc const &)> callback);
  std::optional<error> breakage() const;

  // With the right.

  inline void mark_dirty(work_queue &queue);
  void mark_starved(work_queue &queue);
  bool has_unposted() const { return has_unposted_; }
  // For an operation that polls in place. These give what ibv_poll_cq did, and the last takes that.
  int poll_one(ibv_wc &into) { return ibv_poll_cq(handle_.get(), 1, &into); }
  int spin_for_one(ibv_wc &into);
  void hand_on(int count, ibv_wc const &completion);
  // Takes completions until there are none, unless another thread is the one that polls.
  void drain();
  void deliver_raw(ibv_wc const &completion);
  void settle(resident &added);
  // An SRQ can put its whole depth into any CQ that one of its QPs uses.
  void reserve_for(void const *shared, std::uint32_t depth);
  void release_for(void const *shared, std::uint32_t depth);
  // The CQ can no longer be trusted, and is never polled again. From any thread.
  void mark_broken(error const &why);
  bool is_broken() const { return broken_.load(std::memory_order_relaxed); }

  std::atomic<std::uint32_t> closing_queues = 0;

 private:
  using batch = std::array<ibv_wc, 32>;

  template <auto Member>
  struct calling final : watcher {
    explicit calling(completion_queue &queue) : self(queue) {}
    void run() override { (self.*Member)(); }
    completion_queue &self;
  };

  bool poll() override;
  job *spin(unsigned polls) override;
  void flush() override;
  void arm() override;
  bool is_busy() const override { return closing_queues != 0; }
  void detach() override;

  bool attach(reactor &loop, bool owning, resumer resume);
  bool stand_by(reactor &loop);
  void hand_to_driver(job &deferred);
  bool post_waiting();
  bool flush_side(side which);
  void flush_locked();
  std::span<ibv_wc const> take(batch &into);
  void dispatch(std::span<ibv_wc const> completions);
  bool poll_undriven();
  reactor *owner_on_this_thread() const;
  void run_deferred();
  void read_channel();
  void read_device_events() { events_.drain(); }
  void give_up(char const *doing, int number);

  std::shared_ptr<device> device_;
  event_hub &events_;
  native<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
  native<ibv_cq, ibv_destroy_cq> handle_;
  std::atomic<reactor *> owner_ = nullptr;
  std::atomic<void const *> sound_owner_ = this;  // changed under mail_mutex_; `this` for none
  std::atomic<bool> broken_ = false;
  bool has_unposted_ = false;                // whenever one of these lists has anything
  std::array<list<work_queue>, 2> dirty_;    // by side
  std::array<list<work_queue>, 2> starved_;  // by side, in line for room

 public:
  completion_room room;

 private:
  bool wakes_when_solicited_;
  std::optional<bool> armed_for_solicited_;
  unsigned empty_polls_ = 0;
  calling<&completion_queue::read_channel> channel_watcher_{*this};
  calling<&completion_queue::read_device_events> event_watcher_{*this};
  list<resident> residents_;
  std::unordered_map<void const *, std::uint32_t> shared_users_;
  process_mark mark_;
  std::mutex mutex_;
  std::atomic<bool> retired_ = false;  // changed under mutex_

  mutable std::mutex mail_mutex_;
  std::atomic<reactor *> driver_ = nullptr;  // changed under both mutexes
  resumer resume_elsewhere_;
  std::vector<std::weak_ptr<reactor::address>> successors_;
  list<job> deferred_;
  std::deque<ibv_wc> raw_;
  std::shared_ptr<std::function<void(ibv_wc const &)> const> callback_;
  std::optional<error> breakage_;

 public:
  // Where the lists of a chain get their entries. It is only read during the post.
  std::array<ibv_sge, 4 * most_entries> scratch;
};

}  // namespace verbena::detail
