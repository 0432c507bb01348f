#pragma once

#include <cerrno>
#include <new>

#include "abi/for_siblings.h"
#include "cm/manager.h"

// The edge between C callers and our objects.
namespace soft::cm {

// librdmacm's convention: 0, or -1 and errno. A thread's cancellation passes.
template <class Body>
int result_of(Body body, char const *call = __builtin_FUNCTION()) {
  try {
    body();
    return 0;
  } catch (failure const &failed) {
    verbena_soft_explain(call, failed.code, failed.why.c_str(), failed.is_misuse);
    errno = failed.code;
  } catch (std::bad_alloc const &) {
    verbena_soft_explain(call, ENOMEM, "the process is out of memory", false);
    errno = ENOMEM;
  }
  return -1;
}

// Runs `body(identifier &)` under the lock.
template <class Body>
int with_id(rdma_cm_id *handle, Body body, char const *call = __builtin_FUNCTION()) {
  return result_of([&] { body(manager::access()->find(handle)); }, call);
}

// Passes on the failure of one of our own exported functions.
inline void succeed(int result) { require(result == 0, errno, "a call that it makes was refused"); }

// Acknowledges the event that a synchronous id kept from its last call.
inline void release_event(manager::access const &state, identifier &own) {
  if (own.event != nullptr) state->acknowledge(std::exchange(own.event, nullptr));
}

}  // namespace soft::cm
