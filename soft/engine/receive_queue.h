#pragma once

#include "engine/completion_queue.h"
#include "engine/shared_receive_queue.h"
#include "memory/copy.h"
#include "os/prefetch.h"

namespace soft {

// The owner's side of one QP's receives, and that QP's lane into its CQ, whose lock guards it. A connected QP
// with no SRQ has a ring of slots, which its one initiator fills in order. Any other takes its slots from a
// shared queue, and initiators push them on a stack as they complete.
class receive_queue {
 public:
  struct description {
    std::uint32_t index;
    std::uint32_t number;
    std::uint32_t domain;
    std::uint32_t depth;
    std::uint32_t entries;
    bool is_for_datagrams;
    bool scatters_to_cqe;
    shared_receive_queue *srq;
  };

  receive_queue(node &own, shm::queue_pair &row, completion_queue &completions, description const &about);
  ~receive_queue();

  // For a ring, in a QP that is neither in RESET nor being flushed.
  // False if it is full. A request of one entry needs no call.
  template <bool HasOneEntry>
  [[gnu::always_inline]] bool post_to_ring(ibv_recv_wr const &request);
  int post(ibv_recv_wr *request, ibv_recv_wr **bad);
  [[gnu::always_inline]] std::uint32_t take(std::uint32_t most, ibv_wc *into);

  // These need a QP with no writer. The first completes what is posted, and the second drops all without a
  // word.
  void flush();
  void clear();
  // Copies out the short messages that wait for the poll, before their region goes.
  void unload_waiting(std::uint32_t key);
  // Takes back the shared receives that a dead initiator had claimed.
  void recover(shm::node_id dead);

  bool has_news() const { return (next_state()->load() & shm::receive_slot::done) != 0; }
  std::uint32_t oldest_arrival();
  // Keeps `cell` pointing at the word that tells of its next completion. With none, initiators must ring.
  void watch_through(std::atomic<std::atomic<std::uint64_t> const *> *cell);

  // What initiators need to find its receives.
  void describe(shm::connection_attributes &into) const;
  void set_source(std::uint32_t number, std::uint16_t lid);
  std::uint32_t index() const { return about_.index; }
  std::uint32_t domain() const { return shared_ != nullptr ? shared_->domain : about_.domain; }
  bool has_ring() const { return shared_ == nullptr; }
  bool is_empty() const { return has_ring() ? posted_ == released_ : shared_->outstanding() == 0; }
  shared_receive_queue *srq() const { return about_.srq; }
  // How many receives initiators have taken from its queue.
  std::uint32_t taken() const { return has_ring() ? row_.taken : shared_->row.taken; }

  // The peer's slot that a reply would fill, if the QP has sent since it last received. Asking for that line
  // as a message arrives hides the program's own work behind the transfer.
  std::atomic<void const *> reply_slot = nullptr;

  // For its CQ.
  struct {
    std::uint32_t oldest = 0;
    bool is_ready = false;
    bool is_busy = false;  // since the last review
  } lane;

 private:
  std::atomic<std::uint64_t> const *next_state() const;
  [[gnu::always_inline]] void finish(shm::receive_slot const &slot, std::uint64_t state,
                                     receive_record const &kept, ibv_wc &into);
  void unload(shm::receive_slot const &slot, std::uint64_t state, receive_record const &kept, ibv_wc &into);
  std::uint32_t take_shared(std::uint32_t most, ibv_wc *into);
  shm::shared_slot *first_shared();
  void for_each_completed(auto each);
  void claim_own_receives();
  void fail_receive(shm::receive_slot &slot, shm::offset place);

  shm::receive_slot *slots_ = nullptr;
  std::unique_ptr<receive_record[]> records_;
  std::uint32_t mask_ = 0;
  std::uint32_t posted_ = 0;
  std::uint32_t released_ = 0;
  description const about_;
  shm::header &head_;
  completion_queue &completions_;
  std::atomic<std::atomic<std::uint64_t> const *> unwatched_;
  std::atomic<std::atomic<std::uint64_t> const *> *watch_ = &unwatched_;
  ibv_wc usual_{};  // what all its completions have in common

  node &node_;
  shm::queue_pair &row_;
  std::optional<shared_receive_queue> own_shared_;
  shared_receive_queue *shared_;
  shm::offset first_ = 0;             // of the shared slots that we have taken off the stack, oldest first
  std::vector<shm::offset> orphans_;  // which a dead initiator claimed, and a flush completes
  shm::heap::block ring_;
  list_store lists_;
};

template <bool HasOneEntry>
[[gnu::always_inline]] inline bool receive_queue::post_to_ring(ibv_recv_wr const &request) {
  auto const position = posted_;
  auto const waiting = position - released_;
  if (waiting == about_.depth) [[unlikely]]
    return false;
  posted_ = position + 1;
  auto const entries = HasOneEntry ? 1 : static_cast<std::uint32_t>(request.num_sge);
  auto &slot = slots_[position & mask_];
  auto &kept = records_[position & mask_];
  kept.wr_id = request.wr_id;
  kept.entries = entries;
  kept.epoch = head_.epoch_count();
  if (HasOneEntry) {
    // Field by field, as the program has just stored them: one wide load would wait for those stores.
    auto const &given = *request.sg_list;
    slot.only.addr = kept.only.addr = given.addr;
    slot.only.length = kept.only.length = given.length;
    slot.only.lkey = kept.only.lkey = given.lkey;
  } else if (entries != 0) {
    list_store::fill(node_.segment, slot.list = lists_.of(position & mask_), {request.sg_list, entries});
  }
  completions_.promise(1);
  // Pairs with the loads in next_receive::find() and run_two_sided().
  slot.state.store(
      entries << 8 | shm::receive_slot::posted | (waiting != 0 ? std::uint64_t{shm::receive_slot::ahead} : 0),
      std::memory_order_release);
  return true;
}

// The initiator has checked the receive's key. That check holds unless a region has gone since the post.
[[gnu::always_inline]] inline void receive_queue::finish(shm::receive_slot const &slot, std::uint64_t state,
                                                         receive_record const &kept, ibv_wc &into) {
  using shm::receive_slot;
  into = usual_;
  into.wr_id = kept.wr_id;
  into.status = static_cast<ibv_wc_status>(state >> 8 & 0xff);
  into.opcode = static_cast<ibv_wc_opcode>(state >> 16 & 0xff);
  into.wc_flags = state >> 24 & 0xff;
  into.byte_len = slot.length;
  into.imm_data = slot.immediate;
  if ((state & 0xff) == (receive_slot::done | receive_slot::direct) && kept.epoch == head_.epoch_count())
      [[likely]] {
    copy_short(reinterpret_cast<std::byte *>(kept.only.addr), slot.message.data(), into.byte_len);
  } else if ((state & 0xff) != receive_slot::done) {
    unload(slot, state, kept, into);
  }
}

[[gnu::always_inline]] inline std::uint32_t receive_queue::take(std::uint32_t most, ibv_wc *into) {
  if (!has_ring()) [[unlikely]]
    return take_shared(most, into);
  prefetch_to_write(reply_slot.load(std::memory_order_relaxed));
  reply_slot.store(this, std::memory_order_relaxed);
  std::uint32_t count = 0;
  auto *slot = &slots_[released_ & mask_];
  do {
    // Pairs with the stores that complete a slot.
    auto const state = slot->state.load(std::memory_order_acquire);
    if ((state & shm::receive_slot::done) == 0) break;
    finish(*slot, state, records_[released_ & mask_], into[count++]);
    slot = &slots_[++released_ & mask_];
    if (released_ == posted_) {
      // It still has a completion of the last lap.
      slot->state.store(0, std::memory_order_relaxed);
      break;
    }
  } while (count != most);
  watch_->store(&slot->state, std::memory_order_relaxed);
  completions_.promise(-std::int64_t{count});
  completions_.note_taken(count);
  return count;
}

}  // namespace soft
