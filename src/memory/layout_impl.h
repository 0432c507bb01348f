#pragma once

#include <atomic>
#include <mutex>

#include "memory/native_domain.h"
#include "memory/pattern.h"

namespace verbena::detail {

// One of a domain's indirect keys, while it stands for one pattern. It never changes under an operation:
// each holds this, and the key goes back to be reconfigured only after the last.
class configured_key {
 public:
  enum class state : std::uint8_t { pending, ready, failed };

  configured_key(std::shared_ptr<native_domain const> parent, indirect_key taken)
      : domain(std::move(parent)), key(std::move(taken)) {}
  ~configured_key() {
    if (now != state::failed) domain->indirect_keys.keep(std::move(key));
  }

  std::shared_ptr<native_domain const> const domain;
  indirect_key key;
  std::atomic<state> now = state::pending;
  // While it is pending, the send queue that has its configuration. Later requests there may use it.
  std::atomic<void const *> queued_on = nullptr;
};

}  // namespace verbena::detail

namespace verbena {

// A layout's copies share it. Safe from any thread.
class layout::impl {
 public:
  // No request has more entries.
  static constexpr std::size_t most_gathered = 64;

  explicit impl(detail::pattern described);

  // Throws if the device's writes would land on one another.
  void check_writable();

  // Its key, if a request that is given to that queue now can use it. Null stands for any queue.
  std::shared_ptr<detail::configured_key> key_for(detail::native_domain const &domain, void const *queue);
  // Keeps the key for later operations, unless it has a good one.
  void offer(std::shared_ptr<detail::configured_key> const &key);

  detail::pattern const shape;
  std::vector<local_slice> const gather_list;  // empty if there would be too many
  std::atomic<layout::way> taken = layout::way::none;

 private:
  std::atomic<bool> is_known_writable_ = false;
  std::mutex mutex_;
  std::shared_ptr<detail::configured_key> key_;
};

}  // namespace verbena
