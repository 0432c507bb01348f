#pragma once

#include <infiniband/verbs.h>

namespace verbena {

/// What may be done to a region besides reading it locally. Combine with `|`.
enum class access : unsigned {
  none = 0,
  local_write = IBV_ACCESS_LOCAL_WRITE,
  remote_read = IBV_ACCESS_REMOTE_READ,
  // Verbs allow these two only together with local write.
  remote_write = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE,
  remote_atomic = IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE,
  all = remote_read | remote_write | remote_atomic,
};

constexpr access operator|(access one, access other) {
  return static_cast<access>(static_cast<unsigned>(one) | static_cast<unsigned>(other));
}

}  // namespace verbena
