#pragma once

#include <mutex>
#include <optional>
#include <set>
#include <unordered_set>
#include <variant>
#include <vector>

#include "fabric/identity.h"
#include "shared/layout.h"

namespace soft {

// The requests that change a key. They name keys, not objects, since they may outlive those in a backlog.
struct binding {
  static binding of(ibv_send_wr const &request);

  std::uint32_t key;  // the window's, with its new tag
  std::uint32_t region;
  std::uint64_t address;
  std::uint64_t length;
  std::uint32_t access;
};

struct configuration {
  struct pattern {
    std::vector<shared::layout::entry> entries;
    std::uint64_t period = 0;
    std::uint64_t length = 0;
  };

  std::uint32_t key = 0;
  bool replaces = false;  // otherwise the key must be invalid
  std::optional<std::uint32_t> access;
  std::optional<pattern> layout;
  bool found_valid = false;  // by an earlier attempt, which then had to wait
};

using key_change = std::variant<binding, configuration>;

// Binds, configures and invalidates this process's windows and indirect keys. It runs under a CQ's lock, so
// it never waits for a key's users: it withdraws the key, and says "busy" until they have left.
class binder {
 public:
  enum class result { done, busy, refused };

  binder(shared::segment &segment, identity const &self) : segment_(segment), identity_(self) {}

  // Makes a row an invalid key of that kind, and an unused row again.
  void open(std::uint32_t key, shared::key_kind kind, std::uint32_t domain, shared::offset layout);
  void close(std::uint32_t key);

  result apply(shared::queue_pair const &through, binding const &asked);
  result apply(shared::queue_pair const &through, configuration &asked);
  result invalidate(shared::queue_pair const &through, std::uint32_t key);

  bool has_windows(std::uint32_t region);
  // Makes a region's key invalid, unless a window is bound to it. No bind comes in between.
  bool withdraw_unless_bound(std::uint32_t region);

 private:
  shared::key &row(std::uint32_t key) const { return segment_.keys[shared::key::index_of(key)]; }
  shared::key *find(shared::queue_pair const &through, std::uint32_t key) const;
  bool withdraw(std::uint32_t key);
  bool is_bound(std::uint32_t region);

  shared::segment &segment_;
  identity const &identity_;
  std::mutex mutex_;
  std::unordered_set<std::uint32_t> owned_;  // the indices of the open rows
  // Each window's last region and its own index. Only its row tells whether a peer has invalidated it since.
  std::set<std::pair<std::uint32_t, std::uint32_t>> bound_;
};

}  // namespace soft
