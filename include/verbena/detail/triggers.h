#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include <verbena/detail/waiter.h>

namespace verbena {

/// The clock of every deadline and sleep.
using clock = std::chrono::steady_clock;

}  // namespace verbena

// Jobs that a loop runs when a time comes or a descriptor is ready. They belong to the loop's thread. A
// copy is idle, and destroying one stops it.
namespace verbena::detail {

// `delay` from now, without overflow.
template <class Rep, class Period>
clock::time_point after(std::chrono::duration<Rep, Period> delay) {
  constexpr std::chrono::duration<double> century = std::chrono::years(100);
  if (std::chrono::duration<double>(delay) >= century) return clock::time_point::max();
  return clock::now() +
         (delay > delay.zero() ? std::chrono::ceil<clock::duration>(delay) : clock::duration::zero());
}

class timer : public job {
 public:
  // On the current loop. Throws if there is none.
  void start(clock::time_point due);
  void stop();
  bool is_running() const { return loop_ != nullptr; }

 protected:
  timer() = default;
  timer(timer const &other) : job(other) {}
  ~timer() { stop(); }

 private:
  friend class timer_heap;

  reactor *loop_ = nullptr;
  clock::time_point due_;
  std::size_t place_ = 0;
};

// Runs on every turn that finds the descriptor ready, until it is stopped.
class watcher : public job {
 public:
  enum class interest : std::uint8_t { readable, writable };

  // On the current loop. Throws if there is none, or if the descriptor cannot be watched.
  void start(int fd, interest wanted);
  void stop();

 protected:
  watcher() = default;
  watcher(watcher const &other) : job(other) {}
  ~watcher() { stop(); }

 private:
  friend class descriptor_set;

  reactor *loop_ = nullptr;
  int fd_ = -1;
  interest wanted_ = interest::readable;
};

}  // namespace verbena::detail
