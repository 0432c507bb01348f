#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <verbena/verbena.h>

#include <algorithm>
#include <random>
#include <vector>

#include "support/expected_mistake.h"

// A test whose body is a task, on a loop of its own and under a deadline. ASSERT_* cannot be used in one.
#define TASK_TEST(suite, name)                                                                           \
  static verbena::task<void> suite##_##name##_task();                                                    \
  TEST(suite, name) { verbena::run(verbena::with_timeout(support::deadline, suite##_##name##_task())); } \
  static verbena::task<void> suite##_##name##_task()

// The same for one that needs `support::atomics` or `support::srqs`.
#define TASK_TEST_NEEDING(feature, suite, name)                                                  \
  static verbena::task<void> suite##_##name##_body();                                            \
  TASK_TEST(suite, name) { return support::needing(support::feature, suite##_##name##_body()); } \
  static verbena::task<void> suite##_##name##_body()

namespace support {

inline constexpr std::chrono::seconds deadline{60};
// Long enough for something that should not happen to have happened.
inline constexpr std::chrono::milliseconds a_moment{20};

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

inline std::shared_ptr<verbena::pd> new_domain() {
  return std::make_shared<verbena::pd>(std::make_shared<verbena::device>());
}

struct ends {
  std::shared_ptr<verbena::qp> near;
  std::shared_ptr<verbena::qp> far;

  // In the far end's domain, with every right unless told otherwise.
  std::shared_ptr<verbena::local_mr> target(std::size_t size,
                                            verbena::access rights = verbena::access::all) const {
    return far->pd_ptr()->allocate(size, rights);
  }
  std::shared_ptr<verbena::local_mr> buffer(std::size_t size) const { return near->pd_ptr()->allocate(size); }
  ends reversed() const { return {far, near}; }
};

// Both on the current loop, through listen and connect.
inline verbena::task<ends> connected(verbena::connection_options near = {},
                                     verbena::connection_options far = {}) {
  auto listener = co_await verbena::listen("127.0.0.1:0", far);
  ends made;
  made.near = co_await verbena::connect(listener.address(), near);
  made.far = co_await listener.accept();
  co_return made;
}

// The error that it ends with. Ending without one fails the test.
template <verbena::awaitable Work>
verbena::task<verbena::error> failure_of(Work work) {
  auto const outcome = co_await verbena::as_result(std::move(work));
  if (outcome) throw std::logic_error("it succeeded, and should have failed");
  co_return outcome.error();
}

// Matches an error with that code whose text has those words.
MATCHER_P2(fails_with, code, words, "") {
  *result_listener << "which is " << arg.code() << ": " << arg.what();
  return arg.code() == code && std::string_view(arg.what()).find(words) != std::string_view::npos;
}

// Matches a function that throws such an error.
auto refuses_with(auto code, char const *words) {
  return testing::Throws<verbena::error>(fails_with(code, words));
}

struct feature {
  bool (*is_on)(verbena::device const &);
  char const *complaint;
};

inline constexpr feature atomics{[](verbena::device const &card) { return card.capabilities().atomics; },
                                 "has no atomics"};
inline constexpr feature srqs{[](verbena::device const &card) { return card.attributes().max_srq != 0; },
                              "has no shared receive queues"};

inline bool has(feature const &wanted) { return wanted.is_on(verbena::device()); }
inline bool has_windows() { return verbena::device().capabilities().type_2_windows; }

// Runs a test's body. On a device that lacks the feature, that must end with the error which says so.
inline verbena::task<void> needing(feature wanted, verbena::task<void> body) {
  if (has(wanted)) co_return co_await std::move(body);
  EXPECT_THAT(co_await failure_of(std::move(body)),
              fails_with(std::errc::operation_not_supported, wanted.complaint));
}

inline std::error_code flushed() { return verbena::completion_code(IBV_WC_WR_FLUSH_ERR); }

inline std::vector<std::byte> noise(std::size_t size, unsigned seed) {
  std::vector<std::byte> bytes(size);
  std::minstd_rand random(seed + 1);
  for (auto &byte : bytes) byte = static_cast<std::byte>(random() >> 8);
  return bytes;
}

inline void fill(std::span<std::byte> bytes, unsigned seed) {
  std::ranges::copy(noise(bytes.size(), seed), bytes.begin());
}
inline bool holds(std::span<std::byte const> bytes, unsigned seed) {
  return std::ranges::equal(bytes, noise(bytes.size(), seed));
}
inline bool is_zero(std::span<std::byte const> bytes) {
  return std::ranges::all_of(bytes, [](std::byte each) { return each == std::byte{0}; });
}

}  // namespace support
