#pragma once

#include <infiniband/verbs.h>

namespace verbena {

/// What may be done to a region besides reading it locally. Combine with `|`.
enum class access : unsigned {
  none = 0,
  /// Receives, reads and atomics may fill it.
  local_write = IBV_ACCESS_LOCAL_WRITE,
  remote_read = IBV_ACCESS_REMOTE_READ,
  /// This and `remote_atomic` include `local_write`, as verbs demand.
  remote_write = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE,
  remote_atomic = IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE,
  /// Every remote right, and none of the options below.
  all = remote_read | remote_write | remote_atomic,
  /// Grants on it may be memory windows. `pd::allocate` and pools add this where the device has them.
  bind_windows = IBV_ACCESS_MW_BIND,
  /// Pages are not pinned, but faulted in as the device uses them. `EOPNOTSUPP` on a device that cannot.
  on_demand = IBV_ACCESS_ON_DEMAND,
  /// The device may write the bytes in any order, so do not poll on the last. One that cannot keeps the
  /// order.
  relaxed_ordering = IBV_ACCESS_RELAXED_ORDERING,
};

constexpr access operator|(access one, access other) {
  return static_cast<access>(static_cast<unsigned>(one) | static_cast<unsigned>(other));
}

/// Whether `rights` has all of `wanted`.
constexpr bool allows(access rights, access wanted) { return (rights | wanted) == rights; }

}  // namespace verbena
