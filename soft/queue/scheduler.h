#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <vector>

#include "fabric/directory.h"
#include "os/distraction.h"
#include "os/spin_lock.h"

namespace soft {

class queue_pair;

// Who is trying a QP's unfinished work again.
enum class prompter {
  caller,   // a post or a poll: another will follow soon
  sleeper,  // the program is arming a CQ, so the target should ring when it can receive
  timer,    // the service thread
};

// Keeps the QPs whose work could not finish inside its post, and gives it further chances.
class scheduler {
 public:
  static constexpr std::chrono::milliseconds quick_tick{1};
  static constexpr std::chrono::milliseconds slow_tick{10};

  scheduler(shared::segment &segment, doorbell const &service) : segment_(segment), service_(service) {}

  void add(std::uint32_t index, queue_pair &added);
  void remove(std::uint32_t index);
  queue_pair &at(std::uint32_t index) const { return *queue_pairs_[index]; }

  // Advances a QP now, and remembers it if more is left. The caller holds no CQ's lock.
  void attend(queue_pair &subject);

  // Runs `change` while nothing is being advanced.
  template <class Change>
  void exclusively(Change change) {
    std::scoped_lock const lock(lock_);
    change();
  }

  void nudge(prompter who) {
    if (any_stalled_.is_set()) [[unlikely]]
      retry_some(who);
  }

  // In a forked child, whose own posts and polls have no use for the parent's stalled work.
  void abandon() { any_stalled_.set(false); }

  // The service thread's turn. Gives how long it may then sleep; nothing means until it is rung.
  std::optional<std::chrono::milliseconds> serve();

 private:
  // While requests keep stalling, the thread keeps ticking, so that a stall costs no system call.
  static constexpr int quick_ticks = 20;

  void retry_some(prompter who);
  void retry(std::size_t count, prompter who);
  void advance(queue_pair &subject, prompter who);

  shared::segment &segment_;
  doorbell const &service_;
  sparse_table<queue_pair *> queue_pairs_{shared::max_queue_pairs};
  distraction any_stalled_;

  alignas(shared::cache_line) spin_lock lock_;
  std::vector<queue_pair *> stalled_;
  std::size_t cursor_ = 0;
  int quick_ticks_left_ = 0;
};

}  // namespace soft
