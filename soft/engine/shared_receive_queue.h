#pragma once

#include "engine/node.h"

namespace soft {

// What a poll needs of a receive, where no initiator reads it.
struct receive_record {
  std::uint64_t wr_id;
  ibv_sge only;
  std::uint32_t entries;
  std::uint32_t epoch;  // ours, when it was posted
};

// Room for the scatter lists of some slots, which those with one entry never touch.
class list_store {
 public:
  list_store(shm::heap &segment, std::uint32_t slots, std::uint32_t entries)
      : stride_(std::bit_ceil(entries) * std::uint32_t{sizeof(ibv_sge)}),
        block_(entries > 1 ? segment.allocate(std::size_t{slots} * stride_) : shm::heap::block()) {}

  shm::offset of(std::uint32_t slot) const { return block_.offset() + slot * stride_; }

  static void fill(shm::segment &segment, shm::offset place, std::span<ibv_sge const> list) {
    for (auto *shared = &segment.at<shm::racy<ibv_sge>>(place); auto const &entry : list)
      shared++->store(entry);
  }

 private:
  std::uint32_t stride_;
  shm::heap::block block_;
};

// The owner's side of receives that several initiators take: an SRQ's, or a datagram QP's. They complete into
// many CQs and in any order, so it has a lock of its own, and a list of free slots.
class shared_receive_queue {
 public:
  // It may be resized up to `greatest_depth`.
  shared_receive_queue(node &own, std::uint32_t domain_serial, std::uint32_t depth,
                       std::uint32_t greatest_depth, std::uint32_t entries);

  int post(ibv_recv_wr *request, ibv_recv_wr **bad);
  // Fails with EINVAL if more receives than that are outstanding.
  void resize(std::uint32_t depth);
  // Makes room for a datagram beside each slot.
  void admit_datagrams();
  void keep_order();
  // Whether its limit has been reached since it was set, which this undoes.
  bool take_limit_event() { return row.limit_reached.exchange(false) && row.limit.exchange(0) != 0; }

  receive_record const &record_of(shm::shared_slot const &slot) const { return records_[slot.index]; }
  // A QP's own receives complete in order, whichever sender is first. A datagram waits beside its slot until
  // the poll, so that slot can trade receives with the one that has the oldest. Each release() must follow
  // this.
  void give_oldest_receive(shm::offset place);
  void release(shm::offset place);
  void post_again(shm::offset place);
  std::vector<shm::offset> find_claims(std::uint64_t claim);

  std::uint32_t index() const { return index_.index; }
  std::uint32_t depth() const { return depth_; }
  std::uint32_t outstanding() const { return outstanding_; }

  std::uint32_t const domain;
  std::uint32_t const max_entries;
  std::function<void()> on_limit;

 private:
  node &node_;
  index_pool::lease index_;

 public:
  shm::shared_queue &row;

 private:
  shm::shared_slot &slot_at(shm::offset place) { return node_.segment.at<shm::shared_slot>(place); }
  void show_receive(shm::shared_slot &slot) const;
  void publish(shm::offset place);
  void add_payloads();

  spin_lock guard_;
  shm::heap::block order_;
  std::vector<shm::heap::block> blocks_;
  std::vector<list_store> lists_;
  std::vector<shm::offset> slots_;
  std::vector<shm::offset> free_;
  // For give_oldest_receive(): the slots in the order of their receives' posts, and each slot's place in
  // that.
  std::vector<shm::offset> by_age_;
  std::vector<std::uint32_t> ages_;
  std::uint32_t oldest_ = 0;
  std::unique_ptr<receive_record[]> records_;
  std::optional<std::size_t> with_payloads_;  // how many of the slots, once it admits datagrams
  std::atomic<std::uint32_t> depth_ = 0;
  std::atomic<std::uint32_t> outstanding_ = 0;
};

}  // namespace soft
