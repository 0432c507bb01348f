#include "base/process.h"

#include <pthread.h>

#include "base/errors.h"

namespace verbena::detail {

process_mark::process_mark() noexcept {
  [[maybe_unused]] static int const registered = pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });
}

void process_mark::refuse(char const *what) {
  throw failure(errno_code(EPERM),
                "{} was made before a fork, and belongs to the parent: in the child, open the device and "
                "connect afresh",
                what);
}

}  // namespace verbena::detail
