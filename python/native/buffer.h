#pragma once

#include <verbena/local_slice.h>

#include "binding.h"

namespace verbena::python {

enum class use : std::uint8_t { source, destination };

// Bytes of a Python object, which stay in place for as long as `kept` lives.
struct memory {
  local_slice range;  // with the key 0 unless it is registered
  keeper kept;
  bool is_registered = false;
};

// By the buffer protocol, or else DLPack. Throws unless the bytes are contiguous and fit that use.
memory borrow(py::handle object, use wanted);

template <class Byte = std::byte>
std::vector<Byte> copy_of(py::handle object) {
  auto const borrowed = borrow(object, use::source);
  auto const bytes = borrowed.range.as<Byte>();
  return {bytes.begin(), bytes.end()};
}

}  // namespace verbena::python
