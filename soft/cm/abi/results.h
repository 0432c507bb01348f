#pragma once

#include <cerrno>
#include <new>

#include "cm/manager.h"

// The edge between C callers and our objects.
namespace soft::cm {

// librdmacm's convention: 0, or -1 and errno. A thread's cancellation passes.
template <class Body>
int result_of(Body body) {
  try {
    body();
    return 0;
  } catch (failure const &failed) {
    errno = failed.code;
  } catch (std::bad_alloc const &) {
    errno = ENOMEM;
  }
  return -1;
}

// Runs `body(identifier &)` under the lock.
template <class Body>
int with_id(rdma_cm_id *handle, Body body) {
  return result_of([&] { body(manager::access()->find(handle)); });
}

// Passes on the failure of one of our own exported functions.
inline void succeed(int result) { require(result == 0, errno, "a step of it was refused"); }

// Acknowledges the event that a synchronous id kept from its last call.
inline void release_event(manager::access const &state, identifier &own) {
  if (own.event != nullptr) state->acknowledge(std::exchange(own.event, nullptr));
}

}  // namespace soft::cm
