#pragma once

#include <verbena/channel.h>

#include "support/library.h"

namespace channels {

using namespace std::chrono_literals;
using support::a_moment;
using support::fails_with;
using support::failure_of;
using support::noise;
using verbena::channel;
using verbena::channel_options;
using verbena::errc;
using verbena::task;
using verbena::when_all;
using verbena::with_timeout;

inline constexpr std::size_t large = 100'000;
inline std::error_code const timed_out = std::make_error_code(std::errc::timed_out);
inline std::error_code const invalid = std::make_error_code(std::errc::invalid_argument);

template <verbena::awaitable Work>
task<std::error_code> code_of(Work work) {
  auto const why = co_await failure_of(std::move(work));
  co_return why.code();
}

// Each end has a CQ of its own, since the smallest device's holds the receives of only one.
inline task<support::ends> connected(verbena::qp_options options = {}) {
  auto const device = std::make_shared<verbena::device>();
  auto const near = std::make_shared<verbena::cq>(device);
  auto const far = std::make_shared<verbena::cq>(device);
  co_return co_await support::connected({.cq = near, .qp = options}, {.cq = far, .qp = options});
}

// With no retries, a single RNR would fail any test that uses these.
inline constexpr verbena::qp_options never_retrying{.rnr_retries = 0};

// A loop with one CQ polls it in place.
inline task<support::ends> connected_on(std::shared_ptr<verbena::cq> shared) {
  verbena::connection_options const both{.cq = shared, .qp = never_retrying};
  co_return co_await support::connected(both, both);
}

struct pair {
  channel near;
  channel far;
};

inline task<pair> opened_on(support::ends ends, channel_options near, channel_options far) {
  auto [here, there] = co_await when_all(channel::open(ends.near, near), channel::open(ends.far, far));
  co_return pair{std::move(here), std::move(there)};
}

inline task<pair> opened(channel_options near, channel_options far) {
  auto const ends = co_await connected(never_retrying);
  co_return co_await opened_on(ends, near, far);
}
inline task<pair> opened(channel_options both = {}) { return opened(both, both); }

inline task<void> send_noise(channel &from, std::size_t size, unsigned seed) {
  auto const bytes = noise(size, seed);
  co_await from.send(bytes);
}

inline task<void> expect_noise(channel &at, std::size_t size, unsigned seed) {
  auto const next = co_await at.recv();
  EXPECT_EQ(next.value().length(), size);
  EXPECT_TRUE(support::holds(next->bytes(), seed)) << size << " bytes, seed " << seed;
}

inline task<void> carry(channel &from, channel &to, std::size_t size, unsigned seed = 0) {
  co_await when_all(send_noise(from, size, seed), expect_noise(to, size, seed));
}

// For a long stream on a channel whose small messages have 64 bytes. Every seventh is large.
inline std::size_t size_in_stream(unsigned number) {
  return number % 7 == 3 ? 65 + number * 131 % 9000 : number % 65;
}

inline task<void> send_stream(channel &from, unsigned count, unsigned first = 0) {
  for (auto number = first; number < first + count; ++number)
    co_await send_noise(from, size_in_stream(number), number);
}

inline task<void> take_turns(unsigned count) {
  for (; count != 0; --count) co_await verbena::yield();
}

inline task<std::string> next_text(channel &at) {
  auto const next = co_await at.recv();
  co_return next ? std::string(next->text()) : "(the end)";
}

// Sends "0", "1" and so on, until the window is full.
inline task<void> fill_window(channel &from) {
  for (unsigned number = 0; number < from.limits().window; ++number) {
    auto const text = std::to_string(number);
    co_await from.send(text);
  }
}

inline task<void> empty_window(channel &at) {
  for (unsigned number = 0; number < at.limits().window; ++number)
    EXPECT_EQ(co_await next_text(at), std::to_string(number));
}

template <verbena::awaitable Work>
task<verbena::awaited_t<Work>> after_a_moment(Work work) {
  co_await verbena::sleep_for(a_moment);
  co_return co_await std::move(work);
}

}  // namespace channels
