#pragma once

#include <infiniband/verbs.h>

// What libibverbs, which keeps the settings, tells librdmacm.

// Whether this process's connection requests on that device are to be found stale.
extern "C" bool verbena_soft_is_stale(ibv_device const *device);
