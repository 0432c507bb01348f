#pragma once

#include <atomic>

namespace verbena::detail {

// A small number that no other living thread has. A later thread inherits it, and with it what it owned. A
// forked child never has one that its parent has used, so it owns nothing that it inherited.
class thread_seat {
 public:
  static constexpr unsigned count = 64;
  // That of a thread which has claimed none, or found all taken. It owns nothing.
  static constexpr unsigned none = 0;

  static unsigned current() { return current_; }
  static unsigned claim();

 private:
  thread_seat() = default;
  ~thread_seat();
  static void forget_the_parents();

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local unsigned current_ = none;
};

// Lets one thread, the owner, use data with plain loads and stores, though a mutex guards it for the others.
//
//   the owner                      another thread, holding the mutex
//   inside = true                  favoured = false
//   (no fence)                     membarrier: a fence in every thread
//   if favoured: use the data      wait until not inside
//   inside = false                 use the data
class thread_bias {
 public:
  // Whether the caller may use the data without the mutex, until leave().
  bool enter() {
    if (!is_owner()) return false;
    inside_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // Pairs with the membarrier in suspend().
    if (favoured_.load(std::memory_order_relaxed)) [[likely]]
      return true;
    leave();
    return false;
  }
  // Pairs with the wait in suspend().
  void leave() { inside_.store(false, std::memory_order_release); }

  // The rest need the mutex.

  // The first caller becomes the owner. After a second, nobody is favoured again.
  void claim();
  bool favours_another() const { return favoured_.load(std::memory_order_relaxed) && !is_owner(); }
  // Makes the mutex enough.
  void suspend();
  // Does nothing unless the owner calls it.
  void restore() {
    if (is_owner() && !is_shared_) favoured_.store(true, std::memory_order_relaxed);
  }

 private:
  static constexpr unsigned nobody = thread_seat::count;

  // Only the thread in a seat writes that seat here, or sets favoured_, so neither needs an order.
  bool is_owner() const { return owner_.load(std::memory_order_relaxed) == thread_seat::current(); }

  std::atomic<unsigned> owner_ = nobody;
  std::atomic<bool> favoured_ = false;
  std::atomic<bool> inside_ = false;
  bool is_shared_ = false;
};

}  // namespace verbena::detail
