#pragma once

#include "engine/node.h"
#include "memory/copy.h"
#include "memory/translate.h"

namespace soft {

class receive_queue;
class send_queue;

// A CQ has no ring that peers share. Send completions are private. A receive's completion lies in its own
// slot, so each QP is a lane with its own writers:
//
//   poll ──> send completions
//        ├─> the next slot of a few busy lanes, which it watches
//        └─> a set in which any other lane says that it has news ──> ready lanes, the oldest completion first
//
// So a poll costs the same however many idle QPs share the CQ.
class completion_queue {
 public:
  struct send_completion {
    std::uint64_t wr_id;
    ibv_wc_status status;
    ibv_wc_opcode opcode;
    send_queue *source;
    std::uint32_t sequence;  // polling it frees the send queue up to here
    std::uint32_t length;
  };
  struct description {
    device_index device;
    std::uint32_t serial;
    std::uint32_t capacity;
    std::uint32_t channel;  // an index into the files, or 0
    bool keeps_times;
    std::function<void()> on_overrun;
  };

  completion_queue(node &own, description about);
  ~completion_queue() { close(); }
  // From now on it sends no event.
  void close();

  // In polling.h. It gives `taken(count)` where that is no entry or one send's, and else leaves the poll to
  // `otherwise()`, which calls poll_all().
  int poll(int most, ibv_wc *into, auto taken, auto otherwise);
  int poll_all(int most, ibv_wc *into);
  void arm(bool solicited_only);
  // Its event has been read. Whoever sent that may have yet to disarm it.
  void note_event(std::uint32_t arming) { row_.disarm(arming); }
  // Fails with EINVAL if more entries than that are waiting.
  void resize(std::uint32_t capacity);
  // From now on it gives only the entries that it holds.
  void overrun();
  // Raises what an initiator left for us.
  void relay_events();
  // Shows the completions that chaos or a hold kept back.
  void reveal();
  void unload_waiting(std::uint32_t key);
  // One tick of chaos.
  void stir();

  bool has_overrun() const { return row_.overrun; }
  bool is_armed() const { return (row_.arming & shm::completion_queue::armed) != 0; }
  bool is_armed_for_any() const { return shm::completion_queue::is_woken(row_.arming, false); }
  bool holds_entries();
  std::uint32_t index() const { return index_.index; }
  bool keeps_times() const { return about_.keeps_times; }
  device_index device() const { return about_.device; }
  shm::completion_queue &row() const { return row_; }

  // Guards this CQ, and each send or receive queue that completes into it. All that follows needs it held.
  spin_lock guard;

  void add(send_completion const &entry);
  // The same with no fault injected and no time kept, while has_sure_room(), which an armed CQ never has.
  [[gnu::always_inline]] void append(send_completion const &entry) {
    auto const tail = sends_tail_.load(std::memory_order_relaxed);
    auto &kept = sends_[tail & mask_];
    // Field by field, or g++ builds it on the stack first.
    kept.wr_id = entry.wr_id;
    kept.status = entry.status;
    kept.opcode = entry.opcode;
    kept.source = entry.source;
    kept.sequence = entry.sequence;
    kept.length = entry.length;
    --sure_room_;
    // The lock orders the entry; a poll only reads this to skip the lock.
    sends_tail_.store(tail + 1, std::memory_order_relaxed);
  }
  [[gnu::always_inline]] bool has_sure_room() const { return sure_room_ > 0; }
  void wake(bool solicited);
  void erase(send_queue const &source);

  void attach(receive_queue &lane);
  void detach(receive_queue &lane);
  // Has the next poll look at a lane, whether or not it has rung.
  void mark_ready(receive_queue &lane);
  // Receives that may come to need room, and those that need none any more.
  [[gnu::always_inline]] void promise(std::int64_t receives) { sure_room_ -= receives; }
  [[gnu::always_inline]] void note_taken(std::uint32_t receives) {
    row_.room_until.store(row_.room_until.load(std::memory_order_relaxed) + receives,
                          std::memory_order_release);
  }
  // Completions that the owner has made itself.
  void note_flushed(receive_queue &lane, std::uint32_t count);

  // For its queues' translations, so that none allocates in a steady state.
  struct {
    std::vector<piece> pieces;
    local_bytes local;
  } scratch;
  std::uint64_t last_time = 0;  // of the entry that was polled last, if it keeps times

 private:
  static constexpr std::uint32_t most_watched = 4;
  static constexpr std::uint32_t most_polls_of_sends = 8;

  // These take no lock, so that a polling thread does not starve a posting one. While another thread polls
  // they may miss an entry, but not between an arming and the poll that finds the CQ empty.
  [[gnu::always_inline]] bool has_sends() const {
    return sends_head_.load(std::memory_order_relaxed) != sends_tail_.load(std::memory_order_relaxed);
  }
  [[gnu::always_inline]] bool needs_sorting() const {
    return (slow_path_flag::count() | needs_care_.load(std::memory_order_relaxed) | row_.lanes.summary()) !=
           0;
  }
  [[gnu::always_inline]] bool sees_receives() const {
#pragma GCC unroll 4
    for (auto const &each : watches_) {
      auto const *const next = each.load(std::memory_order_relaxed);
      if (next == nullptr) break;
      if ((next->load() & shm::receive_slot::done) != 0) return true;
    }
    return false;
  }

  void hide_room(bool hidden);
  void take_send(std::uint32_t position, ibv_wc &into);
  int poll_slowly(int most, ibv_wc *into);
  int take_in_order(int most, ibv_wc *into);
  std::uint32_t take_locked(std::uint32_t most, ibv_wc *into);
  std::uint32_t take_sends(std::uint32_t most, ibv_wc *into);
  std::uint32_t take_receives(std::uint32_t most, ibv_wc *into);
  void collect();
  void watch(receive_queue &lane);
  void unwatch(receive_queue &lane);
  std::uint32_t count_entries() const;
  bool holds_entries_locked();
  void reveal_locked();

  // Lanes are ready, it was just armed, it conceals, it keeps times, or it has overrun.
  std::atomic<std::uint32_t> needs_care_ = 0;
  std::atomic<std::uint32_t> sends_head_ = 0;
  std::atomic<std::uint32_t> sends_tail_ = 0;
  std::uint32_t mask_ = 0;
  std::uint32_t concealed_ = 0;  // the newest send completions, which trail under chaos
  std::int64_t sure_room_ = 0;   // for more send completions, should every promised receive complete
  std::unique_ptr<send_completion[]> sends_;
  std::array<std::atomic<std::atomic<std::uint64_t> const *>, most_watched> watches_{};
  std::array<receive_queue *, most_watched> watched_{};

  node &node_;
  description about_;
  index_pool::lease index_;
  shm::completion_queue &row_;
  std::unique_ptr<std::uint64_t[]> send_times_;
  std::unordered_multimap<std::uint32_t, receive_queue *> lanes_;  // by their bit
  std::vector<receive_queue *> ready_;                             // a heap
  std::uint32_t sortings_ = 0;
  std::atomic<std::uint32_t> polls_of_sends_ = 0;  // that have passed over a receive
  bool is_room_hidden_ = false;                    // since it is armed
  bool was_armed_ = false;
  // What is left of the sends that waited when receives last had to, and then of the receives' turn.
  std::uint32_t sends_due_ = 0;
  std::uint32_t receives_due_ = 0;
  std::optional<std::uint32_t> left_after_overrun_;
};

}  // namespace soft
