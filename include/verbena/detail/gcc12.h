#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <utility>

// Guards against two ways in which g++ 12 miscompiles coroutines.
namespace verbena::detail {

#if defined(__clang__) || __GNUC__ >= 13

struct checked_frame {
  static void check_frame(void const * /*handle*/) noexcept {}
};

template <class Argument>
concept safe_in_co_await = true;

#else

// In a coroutine with no local variable, the value of a condition that awaits is put ahead of the frame's
// header. Resuming it then does nothing. Its handle shows that, by not being the start of its allocation.
struct checked_frame {
  static void *operator new(std::size_t size) {
    latest_size = size;
    return latest = ::operator new(size);
  }
  static void operator delete(void *frame) noexcept { ::operator delete(frame); }

  static void check_frame(void const *handle) {
    auto const offset = reinterpret_cast<std::uintptr_t>(handle) - reinterpret_cast<std::uintptr_t>(latest);
    if (offset >= std::exchange(latest_size, 0) || offset == 0) return;
    throw std::logic_error(
        "g++ 12 has miscompiled this coroutine, which awaits in a condition and has no local variable: give "
        "it one, as in `while (auto next = co_await ...)`, or build with g++ 13 or clang");
  }

  static inline constinit thread_local void *latest = nullptr;
  static inline constinit thread_local std::size_t latest_size = 0;
};

// A lambda or an aggregate that is a temporary in a co_await expression has its members destroyed twice.
template <class Argument>
concept safe_in_co_await = std::is_trivially_destructible_v<Argument> ||
                           (std::is_move_assignable_v<Argument> && !std::is_aggregate_v<Argument>);

#endif

}  // namespace verbena::detail
