#pragma once

#include "load.h"

// The twins of the library's workloads of the same names, over a channel with default options.
namespace bench::channel {

double ping_pong(load const &work);
double sends(load const &work);

}  // namespace bench::channel
