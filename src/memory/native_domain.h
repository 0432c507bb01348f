#pragma once

#include "memory/grant_registry.h"
#include "memory/indirect_key_store.h"
#include "verbs/device_impl.h"

namespace verbena::detail {

// An ibv_pd and its device. Buffers that outlive their pd keep it.
struct native_domain {
  explicit native_domain(std::shared_ptr<device> parent);

  std::shared_ptr<device> const opened;
  device::impl &port;
  native<ibv_pd, ibv_dealloc_pd> const handle;
  mutable grant_registry registry;
  mutable indirect_key_store indirect_keys;
  mutable std::atomic<bool> has_device_memory = false;  // or has had
};

}  // namespace verbena::detail
