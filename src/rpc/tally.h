#pragma once

#include <verbena/rpc/method.h>

#include <atomic>
#include <ctime>

namespace verbena::detail {

// One loop's counts of one method, which any thread may read. Nothing is published through them.
struct alignas(64) tally : rpc::method_stats {
  template <class T>
  static void add(T &counter, std::type_identity_t<T> more) {
    std::atomic_ref(counter).store(counter + more, std::memory_order_relaxed);
  }

  // Reading the fine clock twice costs more than a short call does.
  void begin(call_count &call, std::size_t request) {
    add(request_bytes, request);
    call.into = this;
    call.has_fine_clock = calls < 10'000;
    call.began = now(call);
  }
  // With no reply, it is a failure. Only the first end counts, and gives how long the call took.
  [[gnu::always_inline]] static std::chrono::nanoseconds end(call_count &call,
                                                             std::optional<std::size_t> reply = {}) {
    auto *const counts = std::exchange(call.into, nullptr);
    if (counts == nullptr) return {};
    auto const taken = now(call) - call.began;
    add(counts->calls, 1);
    add(reply ? counts->reply_bytes : counts->failures, reply.value_or(1));
    add(counts->time, taken);
    return taken;
  }
  void add_to(rpc::method_stats &sum) {
    for (auto const each :
         {&tally::calls, &tally::failures, &tally::request_bytes, &tally::reply_bytes, &tally::bulk_bytes})
      sum.*each += std::atomic_ref(this->*each).load();
    sum.time += std::atomic_ref(time).load();
  }

  static std::chrono::nanoseconds now(call_count const &call) {
    timespec read;
    clock_gettime(call.has_fine_clock ? CLOCK_MONOTONIC : CLOCK_MONOTONIC_COARSE, &read);
    return std::chrono::seconds(read.tv_sec) + std::chrono::nanoseconds(read.tv_nsec);
  }
};

}  // namespace verbena::detail
