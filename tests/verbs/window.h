#pragma once

#include "verbs/fixture.h"

namespace verbs {

constexpr unsigned bindable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;

// Binds a type 2 window to a range of a region, under the window's next key. Soft-RoCE finds the window by
// the key that it has during the post, so that changes only afterwards.
inline ibv_wc bind_window(endpoint const &owner, owned<ibv_mw> const &window, region const &memory,
                          std::size_t offset, std::uint64_t length, unsigned access = remote_access) {
  auto const key = ibv_inc_rkey(window->rkey);
  owner.post({.opcode = IBV_WR_BIND_MW,
              .bind = {window.get(), key, {memory.mr.get(), memory.local(offset, 0).addr, length, access}}});
  window->rkey = key;
  return next(owner.send_cq);
}

inline request invalidation(std::uint32_t key) { return {.opcode = IBV_WR_LOCAL_INV, .immediate = key}; }

}  // namespace verbs
