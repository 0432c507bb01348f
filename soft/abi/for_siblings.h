#pragma once

#include <cstddef>

// What libibverbs, which has the settings and the checker, does for the device's other libraries.

struct ibv_device;

extern "C" {

// Whether this process's connection requests on that device are to be found stale.
bool verbena_soft_is_stale(ibv_device const *device);
// Gives the place, in the device's own tree, of a path in /sys/class/infiniband* or /dev/infiniband.
bool verbena_soft_locate(char const *path, char *into, std::size_t size);
// Under --check, reports a call that was refused.
void verbena_soft_explain(char const *call, int code, char const *why, bool is_misuse);
}
