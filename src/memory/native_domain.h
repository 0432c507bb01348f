#pragma once

#include "memory/grant_ledger.h"
#include "memory/indirect_key_store.h"
#include "verbs/open_port.h"

namespace verbena::detail {

// An ibv_pd and its device. Buffers that outlive their pd keep it.
struct native_domain {
  explicit native_domain(std::shared_ptr<device> parent);

  std::shared_ptr<device> const opened;
  open_port &port;
  native<ibv_pd, ibv_dealloc_pd> const handle;
  mutable grant_ledger ledger;
  mutable indirect_key_store indirect_keys;
};

}  // namespace verbena::detail
