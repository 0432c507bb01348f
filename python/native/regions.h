#pragma once

#include <verbena/grant.h>
#include <verbena/pd.h>

#include "buffer.h"

namespace verbena::python {

// All or part of a memory region.
struct region {
  std::shared_ptr<local_mr> whole;
  local_slice range;
  pd const *domain;
  bool is_writable;
};

// Of a QP or a channel.
struct received {
  keeper kept;
  std::span<std::byte> bytes;
  std::optional<std::uint32_t> immediate;
};

struct lent {
  keeper kept;  // first, so that it outlives the key
  verbena::grant grant;
};

// From the bits of an `Access`.
access rights_of(unsigned flags);
inline use use_for(access rights) {
  return allows(rights, access::local_write) ? use::destination : use::source;
}

// As `borrow`, and with its key if it is a region of that domain. Another domain's key would fail the QP.
memory memory_in(pd const &domain, py::handle object, use wanted);
// The same, and registers what has no key.
memory registered_in(pd &domain, py::handle object, use wanted);

}  // namespace verbena::python
