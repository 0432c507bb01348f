#pragma once

#include <verbena/event.h>
#include <verbena/result.h>
#include <verbena/task.h>

#include <list>
#include <mutex>

namespace verbena::detail {

// A queue that any thread may fill, and that tasks of any loop may wait on.
template <class T>
class async_queue {
 public:
  // Beyond `most` items, it drops the oldest.
  void push_back(T item, std::size_t most = SIZE_MAX) {
    change([&] {
      if (items_.size() == most) items_.pop_front();
      items_.push_back(std::move(item));
    });
  }
  void push_front(T item) {
    change([&] { items_.push_front(std::move(item)); });
  }
  // From now on, pop() fails where it would wait.
  void end(error const &why) {
    change([&] { ending_ = why; });
  }

  std::list<T> take_all() {
    std::scoped_lock const lock(mutex_);
    return std::exchange(items_, {});
  }
  std::size_t size() {
    std::scoped_lock const lock(mutex_);
    return items_.size();
  }

  // The oldest item. Cancelling it loses nothing.
  task<T> pop() {
    while (true) {
      std::unique_lock lock(mutex_);
      if (!items_.empty()) {
        auto first = std::move(items_.front());
        items_.pop_front();
        co_return first;
      }
      if (ending_) throw error(*ending_);
      news_.reset();
      lock.unlock();
      auto const waited = co_await as_result(news_.wait());
      if (!waited) co_yield fail_with(waited.error());
    }
  }

 private:
  void change(auto how) {
    std::unique_lock lock(mutex_);
    how();
    lock.unlock();
    news_.set();
  }

  std::mutex mutex_;
  std::list<T> items_;  // An empty deque would cost each connection half a kilobyte.
  std::optional<error> ending_;
  event news_;
};

}  // namespace verbena::detail
