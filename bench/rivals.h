#pragma once

#include <string>

#include "workloads.h"

namespace bench {

bool has_ucx();
// The mean time that `ucx_perftest -t test` reports over shared memory, with its own defaults otherwise.
nanoseconds ucx(std::string const &test, load const &work, cores const &on);

nanoseconds plain_copy(load const &work, cores const &on);

}  // namespace bench
