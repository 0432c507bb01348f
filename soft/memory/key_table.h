#pragma once

#include <set>
#include <unordered_map>
#include <unordered_set>
#include <variant>

#include "os/index_pool.h"
#include "shm/heap.h"

namespace soft {

// The requests that change a key. They name keys, not objects, since they may wait for longer than those
// live.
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
    std::vector<shm::layout_entry> entries;
    std::uint64_t length = 0;
  };

  std::uint32_t key = 0;
  bool replaces = false;  // otherwise the key must be invalid
  std::optional<std::uint32_t> access;
  std::optional<pattern> layout;
  bool found_valid = false;  // by an earlier attempt, which then had to wait
};

using key_change = std::variant<binding, configuration>;

// This process's keys. Withdrawing one makes it invalid at once, and is over when its last writer has left.
class key_table {
 public:
  // Of a request, which runs under a CQ's lock and so cannot wait.
  struct result {
    bool is_busy = false;  // its key's writers have yet to leave
    char const *refusal = nullptr;
  };

  explicit key_table(shm::heap &segment) : segment_(segment) {}

  // A key that is invalid so far. A window's or an indirect key's kind, domain and layout are for good.
  std::uint32_t open(shm::key const &about = {});
  void close(std::uint32_t key);

  void publish(std::uint32_t key, shm::key const &region);
  // False, and nothing has changed, if a window is bound to it.
  bool withdraw_unless_bound(std::uint32_t key);
  // Returns once no peer writes with the key.
  void withdraw(std::uint32_t key);
  // Whether it is, or was opened as, an indirect key.
  bool is_indirect(std::uint32_t key);
  bool has_windows(std::uint32_t region);

  // The QPs through which a domain's keys can be written.
  void add_user(std::uint32_t domain, shm::queue_pair const &user);
  void remove_user(std::uint32_t domain, shm::queue_pair const &user);

  result apply(shm::connection_attributes const &through, binding const &asked);
  result apply(shm::connection_attributes const &through, configuration &asked);
  result invalidate(shm::connection_attributes const &through, shm::queue_pair const &row, std::uint32_t key);

 private:
  shm::versioned<shm::key> &row_of(std::uint32_t key) {
    return segment_.row(&shm::header::keys, shm::key::index_of(key));
  }
  shm::key *find(std::uint32_t domain, std::uint32_t key);
  bool has_writers(std::uint32_t key, shm::queue_pair const *through = nullptr);
  bool is_bound(std::uint32_t region);

  shm::heap &segment_;
  index_pool indices_{"regions, windows and indirect keys", 1, shm::max_keys, 1024};
  sparse_table<std::uint8_t> tags_{shm::max_keys};

  std::mutex mutex_;
  std::unordered_map<std::uint32_t, shm::key> open_;  // by index: what each is, or was last
  std::unordered_map<std::uint32_t, std::unordered_set<shm::queue_pair const *>> users_;  // by domain
  // Each window's last region and its own index. Only its row tells whether a peer has invalidated it since.
  std::set<std::pair<std::uint32_t, std::uint32_t>> bound_;
};

}  // namespace soft
