// Keeps the pages that --check has locked out of the way of the program's own calls.
#include <sys/mman.h>

#include <cstdint>

#include "check/layer.h"
#include "preload/next.h"

DEFINE_NEXT(mlock, mlock, int, (void const *, std::size_t))
DEFINE_NEXT(munlock, munlock, int, (void const *, std::size_t))
DEFINE_NEXT(mlockall, mlockall, int, (int))
DEFINE_NEXT(munlockall, munlockall, int, ())
DEFINE_NEXT(madvise, madvise, int, (void *, std::size_t, int))

[[gnu::visibility("default")]] int mlock(void const *addr, std::size_t len) noexcept {
  verbena_soft_unlock_pages(reinterpret_cast<std::uintptr_t>(addr), len, false);
  return next_mlock()(addr, len);
}

[[gnu::visibility("default")]] int munlock(void const *addr, std::size_t len) noexcept {
  verbena_soft_unlock_pages(reinterpret_cast<std::uintptr_t>(addr), len, false);
  return next_munlock()(addr, len);
}

[[gnu::visibility("default")]] int mlockall(int flags) noexcept {
  verbena_soft_unlock_pages(0, SIZE_MAX, false);
  return next_mlockall()(flags);
}

[[gnu::visibility("default")]] int munlockall() noexcept {
  verbena_soft_unlock_pages(0, SIZE_MAX, false);
  return next_munlockall()();
}

[[gnu::visibility("default")]] int madvise(void *addr, std::size_t len, int advice) noexcept {
  if (advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_COLD || advice == MADV_PAGEOUT)
    verbena_soft_unlock_pages(reinterpret_cast<std::uintptr_t>(addr), len, advice == MADV_DONTNEED);
  return next_madvise()(addr, len, advice);
}
