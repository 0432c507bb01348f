#pragma once

#include <algorithm>
#include <list>

#include <rdmapp/cq.h>
#include <rdmapp/executor.h>
#include <verbena/cq_poller.h>

namespace rdmapp {

/// A thread that polls a CQ while this lives, and hands its completions to an executor. A raw post's `wr_id`
/// must then be an `executor::callback_ptr` or 0. Of several pollers on one CQ, the oldest does the work.
class cq_poller {
 public:
  /// The library chooses the size of a batch itself.
  explicit cq_poller(std::shared_ptr<cq> polled, std::size_t batch = 16)
      : cq_poller(std::move(polled), std::make_shared<executor>(), batch) {}

  cq_poller(std::shared_ptr<cq> polled, std::shared_ptr<executor> workers, std::size_t /*batch*/ = 16)
      : cq_(std::move(polled)), executor_(std::move(workers)) {
    if (!cq_ || !executor_) throw_with("a cq_poller's %s is null", cq_ ? "executor" : "cq");
    std::list<cq_poller *> entry{this};
    std::scoped_lock const lock(roll().mutex);
    if (oldest_on_cq() == nullptr) drive();
    roll().living.splice(roll().living.end(), entry);
  }

  cq_poller(cq_poller const &) = delete;

  /// Operations in flight stay so, for the next poller or `cq::poll`. A coroutine may destroy its own poller.
  ~cq_poller() {
    std::scoped_lock const lock(roll().mutex);
    roll().living.remove(this);
    if (!driver_) return;
    cq_->on_completion(nullptr);
    driver_.reset();
    if (auto *const heir = oldest_on_cq()) heir->drive();
  }

 private:
  // A CQ has one driver at a time, and rdmapp allows it many pollers, so they must find one another.
  struct poller_roll {
    std::mutex mutex;
    std::list<cq_poller *> living;
  };

  // Never destroyed, since a poller may be a global.
  static poller_roll &roll() {
    static auto *const only = new poller_roll;
    return *only;
  }

  cq_poller *oldest_on_cq() const {
    auto const found = std::ranges::find(roll().living, cq_, &cq_poller::cq_);
    return found != roll().living.end() ? *found : nullptr;
  }

  // An executor that has been shut down resumes and calls nothing more.
  void drive() {
    // First, so that completions which are already there keep their order.
    cq_->on_completion([workers = executor_](ibv_wc const &completion) {
      if (!workers->try_process(completion)) executor::destroy_callback(executor::callback_of(completion));
    });
    try {
      driver_.emplace(cq_, verbena::loop_options(),
                      [jobs = executor_->jobs_](std::coroutine_handle<> caller) { jobs->try_push(caller); });
    } catch (...) {
      cq_->on_completion(nullptr);
      throw;
    }
  }

  std::shared_ptr<cq> cq_;
  std::shared_ptr<executor> executor_;
  std::optional<verbena::cq_poller> driver_;
};

}  // namespace rdmapp
