#pragma once

#include <functional>

#include "engine/observer.h"
#include "engine/scheduler.h"
#include "fabric/groups.h"
#include "memory/backing.h"
#include "memory/key_table.h"

namespace soft {

class completion_queue;

// A set that one thread may walk while others add and remove.
template <class T>
class roster {
 public:
  void add(std::uint32_t number, T &member) {
    std::scoped_lock const lock(mutex_);
    members_.emplace(number, &member);
  }
  void remove(std::uint32_t number) {
    std::scoped_lock const lock(mutex_);
    members_.erase(number);
  }
  void for_each(auto each) {
    std::scoped_lock const lock(mutex_);
    for (auto const &[number, member] : members_) each(*member);
  }
  void for_each(std::uint32_t first, std::uint32_t step, auto each) {
    std::scoped_lock const lock(mutex_);
    for (auto number = first; !members_.empty() && number <= members_.rbegin()->first; number += step) {
      if (auto const found = members_.find(number); found != members_.end()) each(*found->second);
    }
  }

 private:
  std::mutex mutex_;
  std::map<std::uint32_t, T *> members_;
};

// This process as a member of a fabric: what all of its contexts share.
//
// Locks nest in this order: a roster, the scheduler, one CQ, an SRQ, and then the mutex inside a table. None
// is held while waiting for another process.
class node {
 public:
  explicit node(fabric_name const &fabric)
      : names(fabric),
        directory(names, segment),
        groups(names, segment.head()),
        files(segment, directory),
        backings(files),
        keys(segment),
        scheduler(directory.self()) {}

  shm::header &head() const { return segment.head(); }

  // Our own threads use keys and mappings only under a CQ's lock. This returns once they have seen all that
  // was withdrawn before.
  void wait_for_own_threads();
  // A message that has been acknowledged must not depend on its region any more.
  void unload_waiting(std::uint32_t key);
  // The service thread's turn: what peers have flagged, and then the stalled requests.
  std::optional<std::chrono::milliseconds> serve();
  // In a forked child: closes what would keep the parent's names or memory alive after its death.
  void abandon();

  soft::names names;
  std::uint64_t const fabric_digest = names.digest();
  shm::heap segment;
  soft::directory directory;
  soft::groups groups;
  file_table files;
  soft::backings backings;
  key_table keys;
  soft::scheduler scheduler;

  index_pool queue_pair_rows{"QPs", 0, shm::max_queue_pairs, 1024};
  index_pool completion_queue_rows{"CQs", 0, shm::max_completion_queues, 0};
  index_pool shared_queue_rows{"SRQs and datagram QPs", 1, 2 * shm::max_queue_pairs, 0};
  roster<completion_queue> completion_queues;  // by row
  std::array<std::atomic<bool>, max_devices> holds_completions{};
};

}  // namespace soft
