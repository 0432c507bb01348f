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
  // Reading the fine clock twice costs more than a short call does.
  void begin(call_count &call, std::size_t request) {
    request_bytes += request;
    call.into = this;
    call.has_fine_clock = calls.get() < 10'000;
    call.began = now(call);
  }
  // With no reply, it is a failure. Only the first end counts, and gives how long the call took.
  [[gnu::always_inline]] static std::chrono::nanoseconds end(call_count &call,
                                                             std::optional<std::size_t> reply = {}) {
    auto *const counts = std::exchange(call.into, nullptr);
    if (counts == nullptr) return {};
    auto const taken = now(call) - call.began;
    counts->calls += 1;
    if (reply) counts->reply_bytes += *reply;
    if (!reply) counts->failures += 1;
    counts->nanoseconds += static_cast<std::uint64_t>(taken.count());
    return taken;
  }
  void add_to(rpc::method_stats &sum) const {
    sum.calls += calls.get();
    sum.failures += failures.get();
    sum.request_bytes += request_bytes.get();
    sum.reply_bytes += reply_bytes.get();
    sum.bulk_bytes += bulk_bytes.get();
    sum.time += std::chrono::nanoseconds(nanoseconds.get());
  }

  static std::chrono::nanoseconds now(call_count const &call) {
    timespec read;
    clock_gettime(call.has_fine_clock ? CLOCK_MONOTONIC : CLOCK_MONOTONIC_COARSE, &read);
    return std::chrono::seconds(read.tv_sec) + std::chrono::nanoseconds(read.tv_nsec);
  }

  counter calls, failures, request_bytes, reply_bytes, bulk_bytes, nanoseconds;
};

}  // namespace verbena::detail
