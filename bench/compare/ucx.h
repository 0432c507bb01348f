#pragma once

#include "load.h"

namespace bench {

// The mean nanoseconds of `ucx_perftest -t test` over shared memory, in the fastest of the programs. With
// several operations in flight, each runs both at that depth and at its own default.
double fastest_ucx(std::vector<std::string> const &programs, std::string const &test, load const &work);

}  // namespace bench
