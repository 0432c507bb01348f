#pragma once

#include <atomic>

namespace soft {

// One reason for polls to do more than poll: an injected fault, or work that has stalled. The reasons are
// counted for the whole process, so that the data path pays one load for all of them.
class slow_path_flag {
 public:
  static unsigned count() { return count_.load(std::memory_order_relaxed); }

  slow_path_flag() = default;
  slow_path_flag(slow_path_flag const &) = delete;
  ~slow_path_flag() { set(false); }

  bool is_set() const { return is_set_.load(std::memory_order_relaxed); }
  // By one thread at a time.
  void set(bool now) {
    if (now == is_set()) return;
    is_set_.store(now, std::memory_order_relaxed);
    now ? ++count_ : --count_;
  }

 private:
  [[gnu::visibility("hidden")]] static inline std::atomic<unsigned> count_ = 0;
  std::atomic<bool> is_set_ = false;
};

}  // namespace soft
