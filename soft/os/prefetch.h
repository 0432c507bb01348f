#pragma once

namespace soft {

// Asks for sole ownership of a cache line. On x86 the builtin only reads it, unless the build names a CPU.
[[gnu::always_inline]] inline void prefetch_to_write(void const *address) {
#ifdef __x86_64__
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace soft
