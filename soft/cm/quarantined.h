#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <new>

namespace soft::cm {

// A base for the objects whose addresses are handles. An allocator gives a freed address to the very next
// object, and a stale handle would then name that one. So the last few are held back.
template <class Kind>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): an aggregate derives from it.
struct quarantined {
// AddressSanitizer does the same, and also reports a program that reads through the handle.
#ifdef __SANITIZE_ADDRESS__
  static constexpr bool holds_memory_back = false;
#else
  static constexpr bool holds_memory_back = true;
  static void *operator new(std::size_t size) { return ::operator new(size); }
  static void operator delete(void *freed) {
    static std::array<std::atomic<void *>, 64> held;
    static std::atomic<std::size_t> next;
    ::operator delete(held[next++ % held.size()].exchange(freed));
  }
#endif
};

}  // namespace soft::cm
