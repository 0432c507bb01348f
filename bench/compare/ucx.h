#pragma once

#include "load.h"

namespace bench {

enum class ucx_transport : std::uint8_t { shared_memory, rc_verbs };

// The mean nanoseconds of `ucx_perftest -t test`, in the fastest of the programs. With
// several operations in flight, each runs both at that depth and at its own default.
double fastest_ucx(std::vector<std::string> const &programs, ucx_transport over, std::string const &test,
                   load const &work);

}  // namespace bench
