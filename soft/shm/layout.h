#pragma once

#include <infiniband/verbs.h>
#include <linux/futex.h>

#include <cstddef>

#include "settings/settings.h"
#include "shm/ready_set.h"
#include "shm/versioned.h"

// All that one process shows its peers: one memfd, the segment. It holds no lock.
//
//   header ──┬─> files              descriptors that a peer may ask for: shared memory, completion channels
//            ├─> keys ────────────> the layout of an indirect key
//            ├─> completion_queues  who has completed something, and whether the owner sleeps
//            ├─> queue_pairs ─────> a ring of receive slots, for its one initiator
//            └─> shared_queues ───> receive slots, for any number of initiators
//
// A table's rows never move or change their type, so a peer that was stopped may look at them at any time.
// What they point to is freed and used again, and a peer writes there only under a hazard.
//
// Everything starts as zeros. Any change here needs a new `version`, and protocols.pml is its model.
namespace soft::shm {

inline constexpr std::uint32_t version = 8;
inline constexpr std::size_t cache_line = 64;
inline constexpr std::uint32_t max_queue_pairs = 1U << 16;
inline constexpr std::uint32_t max_completion_queues = 1U << 20;
inline constexpr std::uint32_t max_keys = 1U << 20;
inline constexpr std::uint32_t max_files = 1U << 16;
inline constexpr std::uint32_t max_entries = 30;
inline constexpr std::uint32_t max_memberships = 1024;
inline constexpr std::uint32_t max_addresses = 512;
inline constexpr std::uint32_t max_datagram = 4096;
inline constexpr std::uint32_t longest_scattered =
    32;  // of the messages that mlx5 leaves in their completions

// A QP number is a block, which a process claims fabric-wide, and a place in that block.
inline constexpr std::uint32_t block_size = 1U << 12;
inline constexpr std::uint32_t block_count = (1U << 24) / block_size;

using offset = std::uint32_t;   // into the segment; 0 is none
using node_id = std::uint32_t;  // a process: its first block, and 14 random bits against its predecessors

template <class Row, std::uint32_t Count>
struct table {
  static constexpr std::uint32_t rows_in_page = 256;
  std::array<std::atomic<offset>, Count / rows_in_page> pages;
};

// A receive, and then its completion: the line crosses to the initiator once, and once back.
struct alignas(cache_line) receive_slot {
  // The state's first byte. While posted, the next is its count of entries. Once done, the next three are the
  // completion's status, opcode and flags, and the upper half is its place among its CQ's arrivals.
  enum : std::uint64_t {
    posted = 1,
    done = 2,
    ahead = 4,       // it was posted behind another; only a hint
    direct = 8,      // the message is here, and belongs at the address of the only entry
    scattered = 16,  // the message is here, and needs its keys looked up
    datagram = 32,
    timed = 64,
  };
  struct datagram_header {
    ibv_grh routing;
    std::uint32_t source;
    std::uint16_t source_lid;
    std::uint8_t service_level;
  };

  std::atomic<std::uint64_t> state;
  std::uint32_t length;
  std::uint32_t immediate;
  union {
    ibv_sge only;  // its entry, if it has just one
    offset list;   // otherwise
    std::array<std::byte, 48> message;
    datagram_header header;
    std::uint64_t time;
  };
};
static_assert(sizeof(receive_slot) == cache_line);

// Initiators read its list before they know that it is theirs, so that has a place of its own.
struct shared_slot : receive_slot {
  static constexpr std::uint64_t unclaimed(std::uint32_t ticket) { return std::uint64_t{1} << 63 | ticket; }
  static constexpr std::uint64_t claimed(node_id node, std::uint32_t queue_pair) {
    return std::uint64_t{node} << 32 | queue_pair;
  }

  std::atomic<std::uint64_t> claim;
  racy<ibv_sge> first;
  std::atomic<std::uint32_t> entries;
  std::atomic<offset> all;      // the list, if it has more than one entry
  std::atomic<offset> payload;  // of a datagram, which waits there for the poll
  offset next;                  // among its QP's completions
  std::uint32_t index;
  std::uint64_t arrival_time;
};
static_assert(sizeof(shared_slot) == 2 * cache_line);

// An SRQ, or a datagram QP's receives. Tickets number the posts from 1.
struct alignas(cache_line) shared_queue {
  std::atomic<offset> order;  // a ring of the posted slots
  std::atomic<std::uint32_t> mask;
  std::atomic<std::uint32_t> posted;
  std::atomic<std::uint32_t> limit;
  std::atomic<bool> limit_reached;
  std::atomic<bool> wanted;  // a sleeping initiator found no receive

  alignas(cache_line) std::atomic<std::uint32_t> taken;  // a hint, which anyone may move on
};

struct alignas(cache_line) completion_queue {
  // The last two bits of `arming`. Those above count the armings, so that a late disarming misses.
  enum : std::uint32_t { for_solicited = 1, for_any = 2, armed = 3 };

  static constexpr bool is_woken(std::uint32_t arming, bool solicited) {
    return (arming & (solicited ? armed : for_any)) != 0;
  }
  void disarm(std::uint32_t answered) { arming.compare_exchange_strong(answered, answered & ~armed); }

  std::atomic<std::uint32_t> arming;
  std::atomic<std::uint32_t> channel;  // an index into `files`, or 0
  std::atomic<std::uint32_t> serial;
  std::atomic<bool> event_owed;  // an initiator could not open the channel
  std::atomic<bool> overrun;

  // They count the receives' completions, only so that the CQ can overrun as a card's does.
  alignas(cache_line) std::atomic<std::uint32_t> arrived;
  alignas(cache_line) std::atomic<std::uint32_t> room_until;

  alignas(cache_line) ready_set lanes;  // the QPs with news, unless they are watched
};

// Where an address leads: to that device of whichever process has the QP, or to a process that has the GID.
struct destination {
  enum class kind : std::uint8_t { nowhere, device, gid };

  ibv_gid gid;
  kind leads_to;
  device_index device;
};

struct connection_attributes {
  destination peer_address;
  std::uint32_t peer_number;
  std::uint32_t serial;
  std::uint32_t domain;
  std::uint32_t receive_domain;
  std::uint32_t qkey;
  std::uint32_t first_psn;
  std::uint32_t completions;  // an index
  std::uint32_t shared;       // an index, or 0 if it has `slots`
  offset slots;
  std::uint32_t mask;
  std::uint16_t mtu;
  std::uint16_t pkey;
  std::uint8_t type;
  std::uint8_t access;
  std::uint8_t rnr_timer;
  std::uint8_t read_depth;  // how many reads and atomics it can answer at once
  device_index device;
  bool scatters_to_cqe;
  bool keeps_times;
};

// An atomic on memory that its initiator cannot map, which only the owner can do without a lock.
struct delegated_atomic {
  struct request {
    std::uint64_t address;
    std::uint64_t compare_add;
    std::uint64_t swap;
    std::uint32_t key;
    ibv_wr_opcode opcode;
  };

  std::atomic<std::uint32_t> asked;
  std::atomic<std::uint32_t> answered;
  request wanted;
  std::atomic<std::uint32_t> applied;  // unlike one that was refused
  std::atomic<std::uint64_t> before;
};

struct header;

struct alignas(cache_line) queue_pair {
  // One word, so that a peer which looked at an earlier incarnation changes nothing. Each reset begins one.
  struct alignas(std::uint64_t) status {
    bool accepts_requests() const { return state >= IBV_QPS_RTR && state <= IBV_QPS_SQE; }
    void note(ibv_event_type event) { events = (events | 1U << event) & 0xffffff; }

    std::uint32_t incarnation;
    std::uint32_t state : 8;
    std::uint32_t events : 24;  // a bit for each ibv_event_type that the owner has yet to raise
  };

  // Applies `change` until it holds or gives false, and tells which.
  bool update(auto change) {
    for (auto before = now.load();;) {
      auto after = before;
      if (!change(after)) return false;
      if (now.compare_exchange_weak(before, after)) return true;
    }
  }
  // Never undoes a reset by the owner.
  void fail(header &of, std::uint32_t incarnation, std::optional<ibv_event_type> event = std::nullopt);
  ibv_qp_state state() const { return static_cast<ibv_qp_state>(now.load().state); }

  std::atomic<status> now;
  std::atomic<bool> watched;  // the poll looks at its next slot, so its initiator need not ring
  std::atomic<bool> wanted;   // its initiator sleeps, and waits for a receive or an answer
  versioned<connection_attributes> attributes;  // under its incarnation

  // The initiators' line. The PSN has its incarnation in the first byte, since a reader stores it with no
  // hazard.
  alignas(cache_line) std::array<std::atomic<std::uint64_t>, 6> hazards;
  std::atomic<std::uint64_t> expected_psn;
  std::atomic<std::uint32_t> taken;  // of `slots`

  alignas(cache_line) std::atomic<std::uint64_t> completed;  // a stack of shared slots: offset << 32 | done
  delegated_atomic atomic;
};
static_assert(sizeof(queue_pair) == 4 * cache_line && std::atomic<queue_pair::status>::is_always_lock_free);

inline constexpr std::uint64_t tagged_psn(std::uint32_t incarnation, std::uint32_t psn) {
  return std::uint64_t{incarnation} << 56 | psn;
}

// A peer may invalidate a type 2 window, and a revocable indirect key.
enum class key_kind : std::uint8_t { region, on_demand, window_1, window_2, indirect, revocable_indirect };

// The memory of an indirect key is its entries in turn, over and over.
struct layout_entry {
  std::uint64_t address;
  std::uint32_t size;
  std::uint32_t gap;  // between one round's bytes and the next one's
  std::uint64_t key;
};

struct key {
  static constexpr std::uint32_t index_of(std::uint32_t value) { return value >> 8 & (max_keys - 1); }
  bool is_region() const { return kind <= key_kind::on_demand; }
  bool is_indirect() const { return kind >= key_kind::indirect; }
  bool covers(std::uint64_t first, std::uint64_t size) const {
    return size <= length && first - start <= length - size;
  }

  std::uint64_t start;  // the first address that requests may name
  std::uint64_t length;
  std::uint64_t address;  // of that byte: in the owner, or for a window in its region
  std::uint64_t file_offset;
  std::uint32_t domain;
  std::uint32_t source;      // a window's region, or the offset of an indirect key's layout
  std::uint32_t queue_pair;  // the serial of the QP that bound a window
  std::uint32_t entries;     // of the layout
  std::uint16_t file;        // an index into `files`, or 0 for memory that a peer cannot map
  std::uint8_t access;       // the first 8 IBV_ACCESS_* flags; the others are hints
  key_kind kind;
  bool is_device_memory;  // the CPU cannot touch it at `start`
};
static_assert(sizeof(versioned<key>) == cache_line);

// The first is the segment itself.
struct file {
  std::uint64_t device;
  std::uint64_t inode;
  std::uint64_t page_size;
  int number;  // the owner's descriptor
  bool writable;
  bool is_pipe;
};

struct link {
  bool is_slow() const { return delay != 0 || rate != 0; }

  std::atomic<bool> down;
  std::atomic<std::uint64_t> delay;       // in nanoseconds
  std::atomic<std::uint64_t> rate;        // bytes a second, or 0
  std::atomic<std::uint64_t> busy_until;  // on the device's clock
};

struct header {
  // The lower half is a robust futex, which the kernel clears when the service thread dies. The upper half
  // grows with each change that a cached check would miss. So one load tells whether a check still holds.
  static constexpr bool is_alive(std::uint64_t seen) { return (seen & FUTEX_TID_MASK) != 0; }
  bool is_alive() const { return is_alive(epoch); }
  std::uint32_t epoch_count() const { return static_cast<std::uint32_t>(epoch >> 32); }
  void begin_epoch() { epoch += std::uint64_t{1} << 32; }

  alignas(cache_line) std::atomic<std::uint64_t> epoch;
  alignas(cache_line) std::atomic<node_id> id;
  std::array<std::atomic<std::uint32_t>, max_queue_pairs / block_size> blocks;
  std::atomic<std::uint32_t> files_withdrawn;
  std::array<link, max_devices> links;

  // What the owner's service thread must look at.
  alignas(cache_line) ready_set flagged_queue_pairs;
  ready_set flagged_completion_queues;

  std::array<versioned<destination>, max_addresses> addresses;  // the GIDs that it answers on, with no gap
  std::array<std::atomic<std::uint64_t>, max_memberships> memberships;  // a group | a QP's index

  table<versioned<file>, max_files> files;
  table<versioned<key>, max_keys> keys;
  table<completion_queue, max_completion_queues> completion_queues;
  table<queue_pair, max_queue_pairs> queue_pairs;
  table<shared_queue, 2 * max_queue_pairs> shared_queues;
};
static_assert(std::endian::native == std::endian::little, "the futex is the first half of the epoch");

inline void queue_pair::fail(header &of, std::uint32_t incarnation, std::optional<ibv_event_type> event) {
  update([&](status &next) {
    if (next.incarnation != incarnation || next.state == IBV_QPS_RESET) return false;
    next.state = IBV_QPS_ERR;
    if (event) next.note(*event);
    return true;
  });
  of.begin_epoch();
}

}  // namespace soft::shm
