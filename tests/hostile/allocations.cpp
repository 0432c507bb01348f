#include "hostile/allocations.h"

#include <dlfcn.h>

#include <new>

namespace {

thread_local std::size_t calls_of_new = 0;
thread_local std::size_t exceptions = 0;

}  // namespace

std::size_t hostile::allocations() { return calls_of_new; }
std::size_t hostile::throws() { return exceptions; }

// A throw and a rethrow both begin here.
extern "C" int _Unwind_RaiseException(void *exception) {  // NOLINT(bugprone-reserved-identifier)
  static auto *const next = reinterpret_cast<int (*)(void *)>(dlsym(RTLD_NEXT, "_Unwind_RaiseException"));
  ++exceptions;
  return next(exception);
}

// Passes the call on to the runtime's or the sanitizer's, whose operator delete then matches.
void *operator new(std::size_t size) {
  static auto *const next = reinterpret_cast<void *(*)(std::size_t)>(dlsym(RTLD_NEXT, "_Znwm"));
  ++calls_of_new;
  return next(size);
}
