#pragma once

#include <mutex>
#include <unordered_set>

#include "device/port.h"
#include "device/quota.h"
#include "fabric/directory.h"
#include "fabric/groups.h"
#include "memory/backing.h"
#include "memory/binder.h"
#include "os/spin_lock.h"
#include "queue/scheduler.h"
#include "shared/heap.h"

namespace soft {

class completion_queue;
class context;

// A set that one thread may walk while others add and remove.
template <class T>
class roster {
 public:
  void add(T &member) {
    std::scoped_lock const lock(mutex_);
    members_.insert(&member);
  }
  void remove(T &member) {
    std::scoped_lock const lock(mutex_);
    members_.erase(&member);
  }
  template <class Visit>
  void for_each(Visit visit) {
    std::scoped_lock const lock(mutex_);
    for (auto *member : members_) visit(*member);
  }

 private:
  std::mutex mutex_;
  std::unordered_set<T *> members_;
};

// This process as a member of a fabric: what all of its contexts share.
//
// Locks nest in this order: a roster, the scheduler, one CQ, and then one of an SRQ, a shared lock word,
// or the mutex inside a table.
class node {
  descriptor segment_file_;
  mapping segment_memory_;
  names names_;

 public:
  explicit node(std::string_view fabric);

  // Counts whole pages against the pinned_bytes limit. `credit` is about to be unpinned.
  quota pin(std::uint64_t bytes, std::uint64_t credit = 0);

  std::uint32_t take_key();
  void give_back_key(std::uint32_t value) { key_indices_.give_back(shared::key::index_of(value)); }
  // Both return once nobody is using the key.
  void withdraw_region_key(std::uint32_t value);
  void withdraw_derived_key(std::uint32_t value);

  // Whether a live initiator is working on that QP of ours.
  bool is_visited(std::uint32_t queue_pair) const;
  void wait_for_visitors(std::uint32_t queue_pair) const;

  // Frees the seats of a process that has died. Tells whether it was in the middle of a post.
  bool evict(shared::node_id dead);

  // In a forked child: closes what would keep the parent's names or memory alive after its death.
  void abandon();

  shared::segment &segment;
  soft::identity identity;
  soft::heap heap;
  soft::directory directory;
  soft::groups groups;
  file_table files;
  soft::backings backings;
  soft::binder binder;
  soft::scheduler scheduler;
  index_pool queue_pair_indices{0, shared::max_queue_pairs, 1024};
  index_pool shared_queue_indices{0, port::max_shared_queues, 0};
  roster<completion_queue> completion_queues;
  roster<context> contexts;
  std::atomic<std::uint64_t> pinned_bytes = 0;
  std::atomic<std::uint64_t> domain_count = 0;
  std::atomic<std::uint64_t> cq_count = 0;
  std::atomic<std::uint64_t> address_handle_count = 0;
  std::atomic<bool> holding_completions = false;
  std::atomic<bool> port_down = false;

 private:
  index_pool key_indices_{1, shared::max_keys, 1024};
  sparse_table<std::uint8_t> key_tags_{shared::max_keys};
};

}  // namespace soft
