#pragma once

#include <verbena/rpc/method.h>

#include <atomic>
#include <ctime>

namespace verbena::detail {

// One loop adds to it, and any thread may read it.
class counter {
 public:
  void operator+=(std::uint64_t more) { value_.store(get() + more, std::memory_order_relaxed); }
  std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_ = 0;
};

// One loop's counts of one method.
struct alignas(64) tally {
  void add_to(rpc::method_stats &sum) const {
    sum.calls += calls.get();
    sum.failures += failures.get();
    sum.request_bytes += request_bytes.get();
    sum.reply_bytes += reply_bytes.get();
    sum.bulk_bytes += bulk_bytes.get();
    sum.time += std::chrono::nanoseconds(nanoseconds.get());
  }

  counter calls, failures, request_bytes, reply_bytes, bulk_bytes, nanoseconds;
};

// Counts one call, as a failure unless it is told of a reply. Reading the fine clock twice costs as much as a
// short call does.
class counted_call {
 public:
  counted_call(tally &into, std::size_t request_bytes)
      : counts(into),
        clock_(into.calls.get() < 10'000 ? CLOCK_MONOTONIC : CLOCK_MONOTONIC_COARSE),
        began_(now()) {
    counts.request_bytes += request_bytes;
  }
  counted_call(counted_call const &) = delete;
  ~counted_call() { fail(); }

  // Only the first of these counts. They give how long it took.
  std::chrono::nanoseconds fail() { return end(1, 0); }
  std::chrono::nanoseconds succeed(std::size_t reply_bytes) { return end(0, reply_bytes); }

  tally &counts;

 private:
  std::chrono::nanoseconds now() const {
    timespec read{};
    clock_gettime(clock_, &read);
    return std::chrono::seconds(read.tv_sec) + std::chrono::nanoseconds(read.tv_nsec);
  }
  std::chrono::nanoseconds end(unsigned failures, std::size_t reply_bytes) {
    if (std::exchange(has_ended_, true)) return {};
    auto const taken = now() - began_;
    counts.calls += 1;
    counts.failures += failures;
    counts.reply_bytes += reply_bytes;
    counts.nanoseconds += static_cast<std::uint64_t>(taken.count());
    return taken;
  }

  clockid_t clock_;
  std::chrono::nanoseconds began_;
  bool has_ended_ = false;
};

}  // namespace verbena::detail
