#pragma once

#include <pthread.h>

#include "support/process.h"

namespace cm {

// librdmacm keeps its device open, so a test that forks has threads already. ThreadSanitizer ends a child
// whose new thread gets the stack of one of those, and glibc reuses none that is too small.
inline int const children_use_new_stacks = pthread_atfork(nullptr, nullptr, [] {
  pthread_attr_t defaults;
  std::size_t size = 0;
  pthread_getattr_default_np(&defaults);
  pthread_attr_getstacksize(&defaults, &size);
  pthread_attr_setstacksize(&defaults, 2 * size);
  pthread_setattr_default_np(&defaults);
  pthread_attr_destroy(&defaults);
});

}  // namespace cm
