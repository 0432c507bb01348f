#pragma once

#include <verbena/pd.h>

#include "async/inside.h"
#include "memory/buffer_pool.h"

namespace verbena::detail {

// The inside of a pd.
class domain {
 public:
  explicit domain(open_port &opened);

  open_port &port;
  native<ibv_pd, ibv_dealloc_pd> const handle;
  buffer_pool pool;
};

// A buffer of at least `size` bytes from the domain's pool.
inline pooled borrow(std::shared_ptr<pd> const &from, std::size_t size) {
  auto &pool = inside::of(*from).pool;
  return {{from, &pool}, pool.take(size)};
}

}  // namespace verbena::detail
