#pragma once

#include <verbena/access.h>
#include <verbena/local_slice.h>

#include "async/process.h"
#include "device/open_port.h"
#include "memory/arena.h"

namespace verbena::detail {

// An ibv_mr, and its memory if that is ours. It keeps no domain alive.
class registration {
 public:
  // An empty range needs no registration, and gets none.
  registration(open_port const &port, ibv_pd *domain, void *data, std::size_t size, access rights);
  // Allocates.
  registration(open_port const &port, ibv_pd *domain, std::size_t size, access rights);
  explicit registration(ibv_mr *adopted) : native_(adopted) {}
  registration(registration &&other) noexcept
      : memory_(std::move(other.memory_)),
        native_(std::exchange(other.native_, nullptr)),
        mark_(other.mark_) {}
  ~registration();

  ibv_mr *get() const { return native_; }
  local_slice whole() const {
    return native_ != nullptr ? local_slice(native_->addr, native_->length, native_->lkey) : local_slice();
  }

 private:
  allocation memory_;
  ibv_mr *native_;
  process_mark mark_;
};

}  // namespace verbena::detail
