#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <vector>

#include "fabric/peer.h"
#include "os/slow_path.h"
#include "os/spin_lock.h"

namespace soft {

class work_queues;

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

  explicit scheduler(peer &self) : self_(self) {}

  void add(std::uint32_t index, work_queues &added);
  void remove(std::uint32_t index);
  // Clears up after a process that has died, perhaps in the middle of a post.
  void evict(shm::node_id dead);

  // Advances a QP now, and remembers it if more is left. The caller holds no CQ's lock.
  void attend(work_queues &subject);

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
  void advance(work_queues &subject, prompter who);

  peer &self_;
  sparse_table<work_queues *> queue_pairs_{shm::max_queue_pairs};
  slow_path_flag any_stalled_;

  alignas(shm::cache_line) spin_lock lock_;
  std::vector<work_queues *> stalled_;
  std::uint32_t rows_used_ = 0;
  std::size_t cursor_ = 0;
  int quick_ticks_left_ = 0;
};

}  // namespace soft
