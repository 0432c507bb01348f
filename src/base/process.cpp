#include "base/process.h"

#include <pthread.h>

#include "base/errors.h"

namespace verbena::detail {

unsigned fork_depth() noexcept {
  // Only a new child changes it, while it has one thread.
  static constinit unsigned depth = 0;
  [[maybe_unused]] static int const registered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth;
}

void process_mark::refuse_if_inherited(char const *what) const {
  if (!is_inherited()) return;
  throw failure(errno_code(EPERM),
                "{} was made before a fork, and belongs to the parent: in the child, open the device and "
                "connect afresh",
                what);
}

}  // namespace verbena::detail
