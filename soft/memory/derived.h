#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <span>
#include <vector>

#include "fabric/identity.h"
#include "shared/layout.h"

// Derived keys are windows, indirect keys and on-demand regions. segment::find_key() refuses them all, so
// they are looked for only where a request would otherwise fail, and ordinary keys pay nothing for them.
namespace soft {

// Reads one process's keys for one use. The caller's seat names the key, and what lies beneath it.
struct key_reader {
  // The derived key, if it allows that use of that range.
  shared::key const *find(std::uint32_t value, std::uint64_t address, std::uint64_t length) const;

  // Calls `each` with a region, an address in it and a size, for each piece of a range of `key`, in order.
  // Gives false as soon as a piece is not allowed, or `each` does.
  template <class Each>
  bool for_each_piece(shared::key const &key, std::uint64_t address, std::uint64_t length, Each each) const {
    if (!key.is_indirect()) return each(key, address, length);
    auto &layout = *host.at<shared::layout>(key.source);
    auto skipped = address % layout.period;
    for (auto round = address / layout.period; length != 0; ++round) {
      for (auto const &entry : std::span(layout.entries(), layout.count)) {
        auto const before = std::min<std::uint64_t>(skipped, entry.size);
        auto const size = std::min(entry.size - before, length);
        skipped -= before;
        if (size == 0) continue;
        auto const start = entry.address + round * (std::uint64_t{entry.size} + entry.gap) + before;
        auto const *region = find_region(entry.key, start, size);
        if (region == nullptr || !each(*region, start, size)) return false;
        length -= size;
      }
    }
    return true;
  }

  shared::segment &host;
  bool is_own;  // whether its memory is in our address space
  std::uint32_t domain;
  std::uint32_t rights;
  std::uint32_t arriving_on = 0;  // the serial of the QP that a remote request came to

 private:
  shared::key const *find_region(std::uint32_t value, std::uint64_t address, std::uint64_t length) const;
  bool is_present(shared::key const &key, std::uint64_t address, std::uint64_t length) const;
  bool writes() const { return (rights & ~std::uint32_t{IBV_ACCESS_REMOTE_READ}) != 0; }
};

// Like gather(), for a list of one of our own QPs that has derived keys in it. It may give very many pieces.
bool gather_derived(identity const &self, key_reader const &own, std::uint32_t queue_pair,
                    std::span<ibv_sge const> list, std::vector<iovec> &into, std::size_t most = SIZE_MAX);

}  // namespace soft
