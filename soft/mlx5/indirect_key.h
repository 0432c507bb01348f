#pragma once

#include <infiniband/mlx5dv.h>

#include "device/window.h"

namespace soft::mlx5 {

class indirect_key : public child, public mlx5dv_mkey {
 public:
  static constexpr std::string_view noun = "mlx5dv_mkey";

  indirect_key(protection_domain &domain, std::uint32_t entries, std::uint32_t flags)
      : child(domain.owner()),
        capacity(entries),
        takes_tags_((flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG) != 0),
        layout_(node().segment.allocate(entries * sizeof(shm::layout_entry))),
        key_(domain,
             (flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE) != 0 ? shm::key_kind::revocable_indirect
                                                                          : shm::key_kind::indirect,
             layout_.offset()) {
    lkey = rkey = key_.value();
  }

  // What the key is once configured. If it was created for that, the program chooses the last byte.
  std::uint32_t next_value() const {
    return takes_tags_ ? (key_.value() & ~0xffU) | (lkey & 0xff) : key_.value();
  }

  std::uint32_t const capacity;

 private:
  bool takes_tags_;
  shm::heap::block layout_;
  bindable_key key_;
};

}  // namespace soft::mlx5
