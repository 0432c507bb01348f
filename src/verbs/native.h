#pragma once

#include <memory>

#include "base/process.h"

namespace verbena::detail {

// Tells whether the object is gone. A destructor cannot report a failure, so it tries once more.
template <class T>
bool destroy_native(int (*destroy)(T *), T *handle) {
  return destroy(handle) == 0 || destroy(handle) == 0;  // NOLINT(misc-redundant-expression)
}

template <auto Destroy>
struct native_deleter {
  template <class T>
  void operator()(T *handle) const {
    // In a forked child this would destroy the parent's object.
    if (!mark.is_inherited()) destroy_native(Destroy, handle);
  }

  process_mark mark;
};

template <class T, int (*Destroy)(T *)>
using native = std::unique_ptr<T, native_deleter<Destroy>>;

}  // namespace verbena::detail
