#pragma once

#include <verbena/local_slice.h>

// Weak, so that they are there whenever the program has AddressSanitizer, however the library was built.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(void const volatile *address, std::size_t size);
[[gnu::weak]] void __asan_unpoison_memory_region(void const volatile *address, std::size_t size);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace verbena::detail {

inline bool has_address_sanitizer() { return __asan_poison_memory_region != nullptr; }

inline void poison(local_slice const &bytes) {
  if (has_address_sanitizer()) __asan_poison_memory_region(bytes.addr(), bytes.length());
}

inline void unpoison(local_slice const &bytes) {
  if (has_address_sanitizer()) __asan_unpoison_memory_region(bytes.addr(), bytes.length());
}

}  // namespace verbena::detail
