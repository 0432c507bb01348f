#pragma once

#include <verbena/task.h>

#include <vector>

#include "connect/address.h"

namespace verbena::detail {

enum class purpose : std::uint8_t { connecting, listening };

// At least one address. Looking up a name happens on a thread, so the loop goes on meanwhile.
task<std::vector<socket_address>> resolve(host_and_port where, purpose use);
// The same, on the caller's thread.
std::vector<socket_address> resolve_here(host_and_port const &where, purpose use);

}  // namespace verbena::detail
