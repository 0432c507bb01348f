#pragma once

#include <condition_variable>
#include <coroutine>
#include <future>
#include <mutex>

namespace rdmapp::detail {

// What a task shares with its coroutine, which may end on another thread. It outlives the frame.
template <class T>
class task_state {
 public:
  std::promise<T> &outcome() { return outcome_; }
  std::future<T> make_future() { return publish_.get_future(); }

  // Tells whether the coroutine is still running, and so will resume `caller`.
  bool notify_at_end(std::coroutine_handle<> caller) {
    std::scoped_lock const lock(mutex_);
    if (!ended_) awaiting_ = caller;
    return !ended_;
  }

  // Tells whether the coroutine is still running, and so will free its own frame.
  bool detach() {
    std::scoped_lock const lock(mutex_);
    detached_ = true;
    return !ended_;
  }

  // Also lets go of the outcome, so that the coroutine's thread is never the one to destroy it.
  void join() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return ended_; });
    publish_ = {};
  }

  void end(std::coroutine_handle<> frame) {
    std::unique_lock lock(mutex_);
    if (detached_) {
      lock.unlock();
      frame.destroy();
      lock.lock();
    }
    outcome_ = {};
    publish_();
    ended_ = true;
    auto const next = awaiting_;
    lock.unlock();
    changed_.notify_all();
    if (next) next.resume();
  }

 private:
  // The outcome is held back until the coroutine's locals are gone: its reader may be about to leave main().
  std::promise<T> outcome_;
  std::packaged_task<T()> publish_{[held = outcome_.get_future()]() mutable -> T { return held.get(); }};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::coroutine_handle<> awaiting_;
  bool detached_ = false;
  bool ended_ = false;
};

}  // namespace rdmapp::detail
