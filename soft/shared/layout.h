#pragma once

#include <infiniband/verbs.h>
#include <linux/futex.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "os/likely.h"

// All that one process shows its peers: one sparse memfd, the segment, which they map whole.
//
//   segment
//   ├─ visitors     who is working on which QP and key right now
//   ├─ attention    QPs that the owner's service thread must look at
//   ├─ memberships  which QP is in which multicast group
//   ├─ files        descriptors that a peer may open: shared memory, completion channels
//   ├─ queue_pairs ──┬──> receive_ring ──> receive slots    the owner fills, initiators take
//   │                │                   └─> datagrams        senders fill, the owner takes
//   ├─ keys          └──> completion_ring ──> completions   initiators fill, the owner takes
//   └─ heap         holds those rings, and the layouts of indirect keys
//
// Everything starts as zeros. Any change here needs a new `version`.
namespace soft::shared {

inline constexpr std::uint32_t version = 7;

inline constexpr std::size_t cache_line = 64;
inline constexpr std::size_t segment_size = std::size_t{1} << 32;
inline constexpr std::uint32_t max_queue_pairs = 1U << 16;
inline constexpr std::uint32_t max_keys = 1U << 20;
inline constexpr std::uint32_t max_files = 1U << 16;
inline constexpr std::uint32_t max_visitors = 256;
inline constexpr std::uint32_t max_entries = 30;
inline constexpr std::uint32_t max_memberships = 1024;

// A QP number is a block, which a process claims fabric-wide, and a place in that block.
inline constexpr std::uint32_t block_size = 1U << 12;
inline constexpr std::uint32_t block_count = (1U << 24) / block_size;

using offset = std::uint32_t;   // into the segment; 0 is none
using node_id = std::uint32_t;  // a process on the fabric; 0 is none

// Holds the id of its holder, so that a waiter can take it over from a dead one.
using lock_word = std::atomic<node_id>;

// A datagram that waits for its receiver's poll, since its sender has no way into the receiver's memory.
struct alignas(cache_line) datagram {
  ibv_grh header;
  std::array<std::byte, 4096> payload;
  std::uint8_t service_level;
};

// What the receiver's poll has yet to copy into the receive's buffer.
enum class cargo : std::uint8_t { none, message, datagram };

// A receive's completion. A small message travels in it.
struct alignas(cache_line) completion {
  std::atomic<std::uint32_t> stamp;  // its position in the ring plus one, stored last
  struct fields {
    std::uint32_t queue_pair;  // an index
    std::uint32_t ticket;
    std::uint32_t length;
    std::uint32_t immediate;
    std::uint32_t source;  // the sender's QP number
    std::uint16_t slot;
    std::uint8_t status;
    std::uint8_t opcode;
    std::uint8_t flags;
    cargo carries;
  } about;
  std::array<std::byte, 32> message;
};
static_assert(sizeof(completion) == cache_line);

enum class arming : std::uint32_t { none, solicited, any };

struct completion_ring {
  // The producers' line, guarded by its lock.
  alignas(cache_line) lock_word lock;
  std::uint32_t tail;
  std::uint32_t known_head;
  offset entries;
  std::uint32_t mask;
  std::uint32_t capacity;
  offset times;  // one for each entry, if the CQ keeps them

  alignas(cache_line) std::atomic<arming> armed;
  std::atomic<bool> overrun;
  std::atomic<bool> event_owed;  // an initiator could not open the channel
  std::uint32_t channel;         // an index into `files`, or 0
  std::uint32_t serial;          // what goes into the channel

  alignas(cache_line) std::atomic<std::uint32_t> head;
};

// A posted receive, as initiators see it. Reading a line takes it out of the writer's cache on some CPUs,
// so the owner keeps what its poll needs elsewhere.
struct alignas(cache_line / 2) receive_slot {
  // Tickets number the posts from 1. Only a shared queue's slots get a claimant: a QP's index plus one.
  // A free one looks claimed, since 0 is a ticket too once the count has wrapped.
  static constexpr std::uint64_t free = 0xffffff00;
  static constexpr std::uint64_t posted(std::uint32_t ticket, std::uint32_t entries) {
    return std::uint64_t{ticket} << 32 | entries;
  }
  static constexpr std::uint64_t claimed(std::uint64_t state, std::uint32_t queue_pair) {
    return state | (queue_pair + 1) << 8;
  }
  static constexpr std::uint32_t ticket_of(std::uint64_t state) {
    return static_cast<std::uint32_t>(state >> 32);
  }
  static constexpr std::uint32_t entries_of(std::uint64_t state) { return state & 0xff; }
  static constexpr std::uint32_t claimant_of(std::uint64_t state) {
    return static_cast<std::uint32_t>(state) >> 8;
  }

  std::atomic<std::uint64_t> state;
  ibv_sge only;   // its entry, if it has just one
  bool is_ahead;  // whether it was posted behind another; only a hint
};

struct receive_ring {
  alignas(cache_line) offset slots;
  offset lists;  // room for `most_entries` beside each slot
  std::uint32_t most_entries;
  std::uint32_t mask;
  std::uint32_t domain;
  // Only for a shared queue, whose slots come free in any order: a ring of ticket << 32 | slot.
  offset order;
  offset datagrams;  // the offset of one for each slot, once a datagram QP uses the ring
  std::atomic<std::uint32_t> limit;
  std::atomic<bool> limit_reached;
  std::atomic<bool> wanted;  // a sleeping initiator found no receive

  alignas(cache_line) std::atomic<std::uint32_t> taken;
};

struct queue_pair {
  [[gnu::always_inline]] bool accepts_requests() const {
    auto const now = state.load();
    return now >= IBV_QPS_RTR && now <= IBV_QPS_SQE;
  }
  void note(ibv_event_type event) { events |= 1U << event; }

  // Never undoes a reset by the owner.
  void fail() {
    for (auto now = state.load(); now != IBV_QPS_RESET && !state.compare_exchange_weak(now, IBV_QPS_ERR);) {
    }
  }

  // Stored before `state` leaves INIT, and stable until a reset has waited for the visitors.
  alignas(cache_line) std::atomic<ibv_qp_state> state;
  std::atomic<std::uint32_t> access;
  std::atomic<std::uint32_t> rnr_timer;
  std::atomic<std::uint32_t> qkey;
  std::atomic<std::uint16_t> pkey;
  std::atomic<std::uint8_t> read_depth;  // how many reads and atomics it can answer at once
  ibv_qp_type type;
  std::uint32_t peer_number;
  std::uint32_t domain;
  std::uint32_t mtu;
  offset completions;
  offset receives;
  std::uint32_t serial;
  bool scatters_from_completion;      // false once mlx5's scatter-to-CQE is disabled
  std::atomic<std::uint32_t> events;  // a bit for each ibv_event_type that the owner has yet to raise

  // The initiator's line.
  alignas(cache_line) std::atomic<std::uint32_t> expected_psn;
  std::atomic<bool> established;
  // The number of an initiator that was found to agree on type, MTU and PSN. Only a reset can change those.
  std::atomic<std::uint32_t> regular;
  // The shared receive that it is claiming or holds, as claim_of() gives it, until that has a completion.
  std::atomic<std::uint64_t> claim;
};

// The memory of an indirect key: its entries in turn, over and over. They follow it.
struct layout {
  struct entry {
    std::uint64_t address;
    std::uint32_t size;
    std::uint32_t gap;  // between one round's bytes and the next one's
    std::uint32_t key;
  };

  entry *entries() { return reinterpret_cast<entry *>(this + 1); }

  std::uint32_t capacity;
  std::uint32_t count;
  std::uint64_t period;  // the bytes of one round
};

// All but the first are derived keys: see memory/derived.h. A peer may invalidate a revocable one.
enum class key_kind : std::uint8_t { region, on_demand, window_1, window_2, indirect, revocable_indirect };

struct alignas(cache_line) key {
  static constexpr std::uint32_t index_of(std::uint32_t value) { return value >> 8 & (max_keys - 1); }

  bool is_indirect() const { return kind >= key_kind::indirect; }
  [[gnu::always_inline]] bool allows(std::uint32_t rights, std::uint64_t first, std::uint64_t size) const {
    return (access & rights) == rights && size <= length && first - start <= length - size;
  }

  std::atomic<std::uint32_t> value;    // 0 while free or invalid; stored last
  std::uint32_t domain;                // 0 for a derived key
  std::atomic<std::uint32_t> edition;  // counts the regions withdrawn from this row; see known_key
  std::uint32_t file;                  // an index into `files`, or 0 for memory that a peer cannot map
  std::uint64_t start;                 // the first address that requests may name
  std::uint64_t length;
  std::uint64_t address;      // of that byte, in the owner
  std::uint64_t file_offset;  // of that byte, in the file's window

  std::uint32_t derived_domain;
  std::uint32_t source;      // a window's region, or the offset of an indirect key's layout
  std::uint32_t queue_pair;  // the serial of the QP that bound a window
  std::uint8_t access;       // the first 8 IBV_ACCESS_* flags; the others are hints
  key_kind kind;
  bool is_device_memory;  // of a region: the CPU cannot touch it at `start`
};
static_assert(sizeof(key) == cache_line);

struct file {
  std::atomic<std::uint32_t> generation;  // 0 while free; stored last
  std::atomic<bool> opened;
  bool writable;
  int number;  // the owner's descriptor
  std::uint64_t window_offset;
  std::uint64_t window_size;  // 0 for a channel's pipe
};

// An initiator says here what it is about to touch, and only then checks that it still may. The owner
// withdraws a key or a QP, and only then looks here. Both orders are sequentially consistent.
struct alignas(cache_line) visitor {
  static constexpr std::uint64_t of(node_id node, std::uint32_t queue_pair) {
    return std::uint64_t{node} << 32 | queue_pair << 16;
  }
  static constexpr std::uint64_t digest(std::uint32_t key_value) {
    return (key::index_of(key_value) & 0x3fff) | 0x8000;
  }
  // Goes with the digest of a derived key, and stands for whatever regions lie beneath it.
  static constexpr std::uint64_t beneath = 0x4000;
  static constexpr bool names(std::uint64_t word, std::uint32_t key_value) {
    return (word & 0xffff & ~beneath) == digest(key_value);
  }
  static constexpr node_id node_of(std::uint64_t word) { return static_cast<node_id>(word >> 32); }
  static constexpr std::uint32_t queue_pair_of(std::uint64_t word) { return word >> 16 & 0xffff; }

  // Both stores pair with the loads in identity::wait_while_seated().
  [[gnu::always_inline]] void leave() {
    departures.store(departures.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    word.store(0, std::memory_order_release);
  }

  std::atomic<std::uint64_t> word;
  // A busy initiator is back with the same word before a waiter has seen the seat empty. Only the seat's
  // holder writes this, and one whose stay is short need not.
  std::atomic<std::uint32_t> departures;
};
static_assert(max_queue_pairs <= 1U << 16, "a visitor's word has 16 bits for the QP");

struct segment {
  template <class T>
  T *at(offset place) {
    return reinterpret_cast<T *>(reinterpret_cast<std::byte *>(this) + place);
  }

  [[gnu::always_inline]] receive_slot &slot(receive_ring const &ring, std::uint32_t index) {
    return at<receive_slot>(ring.slots)[index];
  }

  [[gnu::always_inline]] std::span<ibv_sge> scatter_list(receive_ring const &ring, std::uint32_t index,
                                                         std::size_t entries) {
    if (entries == 1) [[likely]]
      return {&slot(ring, index).only, 1};
    return {at<ibv_sge>(ring.lists) + std::size_t{index} * ring.most_entries, entries};
  }

  shared::datagram &datagram(receive_ring const &ring, std::uint32_t index) {
    return *at<shared::datagram>(at<offset>(ring.datagrams)[index]);
  }

  // The kernel clears a robust mutex's owner when that thread dies, so this costs one load.
  [[gnu::always_inline]] bool is_alive() const {
    return (__atomic_load_n(&heartbeat.__data.__lock, __ATOMIC_RELAXED) & FUTEX_TID_MASK) != 0;
  }
  [[gnu::always_inline]] bool is_reachable() const {
    return SOFT_LIKELY(is_alive() && !link_down.load(std::memory_order_relaxed));
  }

  // The key, if it lets a QP of `domain` use that range with those rights. The first key is never taken,
  // so it is in no domain, and 0 finds nothing.
  [[gnu::always_inline]] key const *find_key(std::uint32_t value, std::uint32_t domain, std::uint32_t rights,
                                             std::uint64_t address, std::uint64_t length) const {
    auto const &found = keys[key::index_of(value)];
    bool const fits =
        found.value.load() == value && found.domain == domain && found.allows(rights, address, length);
    return fits ? &found : nullptr;
  }

  void ask_attention(std::uint32_t queue_pair) {
    attention[queue_pair / 64] |= std::uint64_t{1} << queue_pair % 64;
  }

  alignas(cache_line) pthread_mutex_t heartbeat;  // held by the service thread
  std::atomic<bool> link_down;

  alignas(cache_line) std::array<std::atomic<std::uint32_t>, max_queue_pairs / block_size> blocks;
  std::atomic<std::uint32_t> files_withdrawn;
  alignas(cache_line) lock_word atomics_lock;  // for atomics on memory that a peer cannot map

  std::array<visitor, max_visitors> visitors;
  std::array<std::atomic<std::uint64_t>, max_queue_pairs / 64> attention;
  std::array<std::atomic<std::uint64_t>, max_memberships> memberships;  // a group | a QP's index
  std::array<file, max_files> files;
  std::array<shared::queue_pair, max_queue_pairs> queue_pairs;
  std::array<key, max_keys> keys;
};

}  // namespace soft::shared
