#pragma once

#include "support/by_hand.h"
#include "support/process.h"
#include "support/soft_device.h"

// As TASK_TEST, in a process of its own whose device has the limits that follow the name.
#define HOSTILE_TEST(suite, name, ...)                                               \
  static verbena::task<void> suite##_##name##_task();                                \
  TEST(suite, name) {                                                                \
    hostile::isolated([] { hostile::run(suite##_##name##_task()); }, {__VA_ARGS__}); \
  }                                                                                  \
  static verbena::task<void> suite##_##name##_task()

namespace hostile {

using namespace std::chrono_literals;
using namespace support;
using namespace verbena;

// A child leaves by _exit, which skips the sanitizer's own check.
inline void expect_no_heap_leak() {
  if (auto *check = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "__lsan_do_recoverable_leak_check"))) {
    EXPECT_EQ(check(), 0);
  }
}

// Limits can be set only before the device is opened, so the test program itself never opens it.
inline void isolated(void (*body)(), std::initializer_list<char const *> limits = {}) {
  child process([&](line & /*parent*/) {
    for (auto const *limit : limits) soft_control("limit", limit);
    body();
    expect_no_heap_leak();
  });
  EXPECT_TRUE(process.passed());
}

inline void run(task<void> work, loop_options options = {}) {
  verbena::run(with_timeout(deadline, std::move(work)), options);
}

// Makes any number of connections by hand, all on one CQ.
struct rig {
  explicit rig(std::size_t cq_entries = 128) : completions(std::make_shared<cq>(nic, cq_entries)) {}

  ends pair(qp_options const &options = {}) const {
    ends made{std::make_shared<qp>(domain, completions, nullptr, options),
              std::make_shared<qp>(domain, completions, nullptr, options)};
    wire(made);
    return made;
  }

  std::shared_ptr<device> nic = std::make_shared<device>();
  std::shared_ptr<pd> domain = std::make_shared<pd>(nic);
  std::shared_ptr<cq> completions;
};

// Gives up on a silent peer within milliseconds.
inline constexpr qp_options impatient{.ack_timeout = 1ms, .retries = 2};

template <awaitable Work>
task<void> keep_error(Work work, std::optional<error> &into) {
  into = co_await failure_of(std::move(work));
}

// Sends one message each way, and checks its bytes.
inline task<void> exchange_messages(ends both, std::size_t size = 100) {
  for (unsigned const seed : {1U, 2U}) {
    auto const out = noise(size, seed);
    std::vector<std::byte> in(size);
    co_await when_all(both.far->recv(in.data(), size), both.near->send(out.data(), size));
    EXPECT_EQ(in, out);
    std::swap(both.near, both.far);
  }
}

}  // namespace hostile
