#pragma once

#include <chrono>
#include <cstdint>

// The clock that stamps completions. It counts nanoseconds, and all processes of a host share it.
namespace soft::device_clock {

inline constexpr std::uint64_t kilohertz = 1'000'000;

template <class Clock = std::chrono::steady_clock>
std::uint64_t now() {
  return static_cast<std::uint64_t>(std::chrono::nanoseconds(Clock::now().time_since_epoch()).count());
}

inline std::uint64_t as_wall_time(std::uint64_t stamp) {
  // Read once, so that the times of two completions keep their order.
  static std::uint64_t const offset = now<std::chrono::system_clock>() - now();
  return stamp + offset;
}

}  // namespace soft::device_clock
