#pragma once

#include <verbena/pd.h>

#include "base/impl_of.h"
#include "memory/staging_pool.h"

namespace verbena {

class pd::impl {
 public:
  explicit impl(std::shared_ptr<device> const &opened)
      : shared(std::make_shared<detail::native_domain>(opened)), port(shared->port), pool(shared) {}

  std::shared_ptr<detail::native_domain const> const shared;
  device::impl &port;
  detail::staging_pool pool;
};

namespace detail {

// A buffer of at least `size` bytes from the domain's pool.
inline pooled borrow(std::shared_ptr<pd> const &from, std::size_t size) {
  return impl_of(*from).pool.take(size);
}

}  // namespace detail
}  // namespace verbena
