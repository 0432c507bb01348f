#pragma once

#include "load.h"

// The twins of the library's workloads of the same names, over a channel with default options.
namespace bench::channel {

double ping_pong(load const &work);
double sends(load const &work);
// One task receives these. They come by `send` from `depth` tasks, or by `enqueue` from one.
double small_sends(load const &work);
double enqueues(load const &work);

}  // namespace bench::channel
