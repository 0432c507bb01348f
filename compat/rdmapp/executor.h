#pragma once

#include <condition_variable>
#include <deque>

#include <rdmapp/error.h>

namespace rdmapp {

/// The threads on which coroutines resume and callbacks run. They may block there. Safe from any thread.
class executor {
 public:
  using callback_fn = std::function<void(ibv_wc const &)>;
  using callback_ptr = callback_fn *;

  struct queue_closed_error : std::runtime_error {
    queue_closed_error() : std::runtime_error("the executor has been shut down") {}
  };

  explicit executor(std::size_t workers = 4) {
    if (workers == 0) throw_with("an executor needs at least one worker");
    try {
      while (workers_.size() < workers) workers_.emplace_back([jobs = jobs_] { jobs->serve(); });
    } catch (...) {
      dismiss_workers();
      throw;
    }
  }
  executor(executor const &) = delete;
  executor &operator=(executor const &) = delete;
  /// Shuts down, and waits for the workers. One of them may be the caller.
  ~executor() { dismiss_workers(); }

  /// Refuses further work. What was accepted still runs, and this does not wait for it.
  void shutdown() { jobs_->close(); }

  /// Has a worker call the `callback_ptr` in `wr_id`, unless that is null, and then free it. After
  /// `shutdown` it throws `queue_closed_error`, and the callback remains the caller's.
  void process_wc(ibv_wc const &completion) {
    if (!try_process(completion)) throw queue_closed_error();
  }

  /// For a raw post's `wr_id`. Like any thread's function, it must not throw.
  template <class Function>
  static callback_ptr make_callback(Function &&function) {
    return new callback_fn(std::forward<Function>(function));
  }
  static void destroy_callback(callback_ptr callback) { delete callback; }

 private:
  friend class cq_poller;

  // Shared with the workers, since a job may destroy the executor.
  class job_queue {
   public:
    bool try_push(std::function<void()> job) {
      std::scoped_lock const lock(mutex_);
      if (closed_) return false;
      waiting_.push_back(std::move(job));
      changed_.notify_one();
      return true;
    }

    void close() {
      std::scoped_lock const lock(mutex_);
      closed_ = true;
      changed_.notify_all();
    }

    void serve() {
      while (auto const job = pop()) job();
    }

   private:
    std::function<void()> pop() {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return closed_ || !waiting_.empty(); });
      if (waiting_.empty()) return nullptr;
      auto job = std::move(waiting_.front());
      waiting_.pop_front();
      return job;
    }

    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<std::function<void()>> waiting_;
    bool closed_ = false;
  };

  static callback_ptr callback_of(ibv_wc const &completion) {
    return reinterpret_cast<callback_ptr>(completion.wr_id);
  }

  bool try_process(ibv_wc const &completion) {
    return jobs_->try_push([completion] {
      if (std::unique_ptr<callback_fn> const callback{callback_of(completion)}) (*callback)(completion);
    });
  }

  void dismiss_workers() {
    shutdown();
    for (auto &worker : workers_) {
      if (worker.get_id() == std::this_thread::get_id()) {
        worker.detach();
      } else {
        worker.join();
      }
    }
  }

  std::shared_ptr<job_queue> jobs_ = std::make_shared<job_queue>();
  std::vector<std::thread> workers_;
};

}  // namespace rdmapp
