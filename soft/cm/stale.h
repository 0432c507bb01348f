#pragma once

// From libibverbs, which keeps the faults: whether this process's connection requests are to be found stale.
extern "C" bool verbena_soft_is_stale();
