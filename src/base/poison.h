#pragma once

#include <cstddef>
#include <span>

// Weak, so that they are there whenever the program has AddressSanitizer, however the library was built.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(void const volatile *address, std::size_t size);
[[gnu::weak]] void __asan_unpoison_memory_region(void const volatile *address, std::size_t size);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace verbena::detail {

inline bool has_address_sanitizer() { return __asan_poison_memory_region != nullptr; }

inline void poison(std::span<std::byte> bytes) {
  if (has_address_sanitizer()) __asan_poison_memory_region(bytes.data(), bytes.size());
}

inline void unpoison(std::span<std::byte> bytes) {
  if (has_address_sanitizer()) __asan_unpoison_memory_region(bytes.data(), bytes.size());
}

}  // namespace verbena::detail
