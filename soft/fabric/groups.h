#pragma once

#include <map>
#include <mutex>
#include <set>

#include "fabric/names.h"
#include "os/index_pool.h"
#include "shm/layout.h"

namespace soft {

// Multicast groups. An attached QP holds a name that gives its group and its number, so senders find it
// with no daemon. A forked child may keep such a name alive, so the segment has the last word.
class groups {
 public:
  using id = std::uint64_t;  // a digest of the GID, whose last 16 bits are zero

  static constexpr std::uint32_t queue_pair_number = 0xffffff;

  static bool is_multicast(ibv_gid const &gid);
  static id id_of(ibv_gid const &gid);
  static bool has_member(shm::header const &host, id group, std::uint32_t index);

  groups(names const &fabric, shm::header &segment) : fabric_(fabric), segment_(segment) {}

  // Attaching again changes nothing.
  void attach(id group, std::uint32_t index, std::uint32_t number);
  void detach(id group, std::uint32_t index);
  void detach_all(std::uint32_t index);
  bool is_attached(std::uint32_t index);

  // The QP numbers that may be in the group, on the whole fabric.
  std::set<std::uint32_t> candidates(id group) const;

 private:
  struct membership {
    names::lease name;
    std::uint32_t row;
  };
  using table = std::map<std::pair<std::uint32_t, id>, membership>;

  table::iterator erase(table::iterator leaving);

  names const &fabric_;
  shm::header &segment_;
  index_pool rows_{"multicast attachments", 0, shm::max_memberships, 0};
  std::mutex mutex_;
  table members_;  // by QP index and group
};

}  // namespace soft
