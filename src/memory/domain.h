#pragma once

#include <verbena/pd.h>

#include "base/inside.h"
#include "memory/staging_pool.h"

namespace verbena::detail {

// The inside of a pd.
class domain {
 public:
  explicit domain(std::shared_ptr<device> const &opened)
      : shared(std::make_shared<native_domain>(opened)), port(shared->port), pool(shared) {}

  std::shared_ptr<native_domain const> const shared;
  open_port &port;
  staging_pool pool;
};

// A buffer of at least `size` bytes from the domain's pool.
inline pooled borrow(std::shared_ptr<pd> const &from, std::size_t size) {
  return inside::of(*from).pool.take(size);
}

}  // namespace verbena::detail
