// Tests fork while the device's thread runs, and the child starts a thread of its own. ThreadSanitizer
// allows that only with the help below.
#include <pthread.h>

#include <cstddef>

// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is ThreadSanitizer's.
extern "C" char const *__tsan_default_options() { return "die_after_fork=0:atexit_sleep_ms=0"; }

namespace {

// A child's thread would otherwise reuse the stack, and so the id, of one that g++ 12's runtime thinks alive.
void outgrow_inherited_stacks() {
  pthread_attr_t attributes;
  std::size_t size = 0;
  pthread_getattr_default_np(&attributes);
  pthread_attr_getstacksize(&attributes, &size);
  pthread_attr_setstacksize(&attributes, 2 * size);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

[[gnu::constructor]] void watch_forks() { pthread_atfork(nullptr, nullptr, outgrow_inherited_stacks); }

}  // namespace
