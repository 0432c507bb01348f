#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "os/uncancellable.h"

namespace soft {

[[gnu::always_inline]] inline void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

// Waits for another thread that is most likely running, but may be preempted or stopped.
class backoff {
 public:
  void pause() {
    if (rounds_ < spins) {
      relax();
    } else if (!is_long()) {
      std::this_thread::yield();
    } else {
      uncancellable const here;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      return;
    }
    ++rounds_;
  }

  bool is_first() const { return rounds_ == 0; }
  bool is_long() const { return rounds_ == spins + yields; }

 private:
  static constexpr int spins = 200;
  static constexpr int yields = 20;
  int rounds_ = 0;
};

// Unlike a mutex, it unlocks with a plain store, which does not wait for earlier stores to drain.
class spin_lock {
 public:
  // Acquire here pairs with the release in unlock().
  bool try_lock() { return !held_.exchange(true, std::memory_order_acquire); }
  void lock() {
    if (!try_lock()) [[unlikely]]
      wait();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] void wait() noexcept {
    for (backoff waiting; held_.load(std::memory_order_relaxed) || !try_lock();) waiting.pause();
  }

  std::atomic<bool> held_ = false;
};

}  // namespace soft
