#pragma once

#include <verbena/loop.h>

#include <algorithm>
#include <chrono>
#include <span>
#include <stdexcept>

#include "process.h"

namespace bench {

// What one run does. A workload is a function from a load to a figure: unless it says otherwise, the mean
// nanoseconds for one operation.
struct load {
  std::size_t size = 8;
  // Operations in flight. For a ping-pong, the receives that are posted ahead; 1 is "send, then recv".
  std::size_t depth = 1;
  std::size_t count = 0;
  // Further connections on the same CQ, which carry nothing.
  std::size_t idle = 0;
  verbena::waiting waiting = verbena::waiting::adaptive;
  // Read the cycle counter for each operation, because the rival's loop does.
  bool reads_clock = false;
  // Pass each operation a std::shared_ptr<local_mr>, and not a slice.
  bool passes_region = false;
  cores on{};
};

inline constexpr std::byte pattern{0x5a};

[[noreturn, gnu::noinline]] inline void report_wrong_data() {
  throw std::runtime_error("the benchmark found wrong data");
}

[[gnu::always_inline]] inline void expect(bool holds) {
  if (!holds) report_wrong_data();
}

inline bool is_patterned(std::span<std::byte const> bytes) {
  return std::ranges::all_of(bytes, [](std::byte each) { return each == pattern; });
}

// Hands out a run's operations, and times those after a warm-up of a tenth.
class meter {
 public:
  explicit meter(load const &work)
      : timed_(work.count), left_(static_cast<std::ptrdiff_t>(timed_ / 10)), reads_clock_(work.reads_clock) {}

  [[gnu::always_inline]] bool next() {
    if (--left_ < 0 && !start()) [[unlikely]]
      return false;
    if (reads_clock_) read_clock();
    return true;
  }
  std::size_t total() const { return timed_ + timed_ / 10; }
  double mean() const {
    std::chrono::duration<double, std::nano> const taken = std::chrono::steady_clock::now() - start_;
    return taken.count() / static_cast<double>(timed_);
  }

 private:
  // Tells whether that was the warm-up.
  [[gnu::noinline]] bool start() {
    if (start_ != std::chrono::steady_clock::time_point()) return false;
    start_ = std::chrono::steady_clock::now();
    left_ = static_cast<std::ptrdiff_t>(timed_) - 1;
    return true;
  }

  static void read_clock() {
#if defined(__x86_64__)
    asm volatile("rdtsc" : : : "rax", "rdx");
#else
    static_cast<void>(std::chrono::steady_clock::now());
#endif
  }

  std::size_t timed_;
  std::ptrdiff_t left_;  // of the warm-up, and then of the rest
  bool reads_clock_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace bench
