#pragma once

#include <algorithm>
#include <mutex>

#include "memory/mlx5.h"

namespace verbena::detail {

// A domain's idle indirect keys, none of which allows remote access. Making a key is a command to the
// firmware, and reconfiguring one is only a request. Safe from any thread.
class indirect_key_store {
 public:
  // Nothing if the device has no more.
  std::optional<indirect_key> take(ibv_pd *domain, std::uint32_t entries) {
    std::unique_lock lock(mutex_);
    auto const found =
        std::ranges::find_if(idle_, [&](indirect_key const &key) { return key.capacity >= entries; });
    if (found == idle_.end()) {
      lock.unlock();
      return create_indirect_key(domain, entries);
    }
    std::swap(*found, idle_.back());
    auto taken = std::move(idle_.back());
    idle_.pop_back();
    return taken;
  }

  void keep(indirect_key key) {
    if (key.handle.get_deleter().mark.is_inherited()) return;  // The mutex may have been locked at the fork.
    std::scoped_lock const lock(mutex_);
    if (idle_.size() < most_idle) idle_.push_back(std::move(key));
  }

 private:
  static constexpr std::size_t most_idle = 256;

  std::mutex mutex_;
  std::vector<indirect_key> idle_;
};

}  // namespace verbena::detail
