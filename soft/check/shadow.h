#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "check/report.h"
#include "device/address_handle.h"
#include "device/queue_pair.h"

// What the layer remembers of each queue: the requests whose completions the program has not yet seen.
//
// Locks nest in this order: a CQ's polling lock, one shadow's, and then the device's or a table's.
namespace soft::check {

// Holds a request's list, and counts as a use of each local key in it.
class held_list {
 public:
  explicit held_list(std::span<ibv_sge const> list);
  held_list(held_list &&other) noexcept = default;
  held_list &operator=(held_list &&other) noexcept {
    entries_.swap(other.entries_);
    return *this;
  }
  ~held_list();

  // False only if no list has it.
  static bool may_hold(std::uint32_t key);

  std::span<ibv_sge const> entries() const { return entries_; }
  bool holds(std::uint32_t key) const;
  std::uint64_t length() const;

 private:
  std::vector<ibv_sge> entries_;
};

struct posted_send {
  bool needs_receive() const;
  bool fills_memory() const { return opcodes[request.opcode].fills_local_memory; }
  unsigned local_rights() const { return fills_memory() ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0; }
  // With where it was posted.
  scene seen_from(scene where) const;

  ibv_send_wr request;  // whose pointers are stale
  held_list list;
  bool is_signalled;
  std::uint32_t psn;                  // of its first packet
  std::uint64_t heard;                // qp_shadow::heard() at the time
  std::optional<std::size_t> digest;  // of the bytes that it sends
  stack origin;
  bool has_stalled = false;  // and was reported for it
};

struct posted_receive {
  std::uint64_t wr_id;
  held_list list;
  std::uint32_t ticket;  // counts the queue's posts from 1
  bool is_explained = false;
};

// Of one QP's receive queue, or of an SRQ.
struct receive_shadow {
  posted_receive &add(ibv_recv_wr const &request);
  std::optional<posted_receive> take(std::uint64_t wr_id);

  std::deque<posted_receive> posted;
  std::uint32_t tickets = 0;
};

struct srq_shadow {
  std::mutex mutex;  // taken after a QP's
  receive_shadow receives;
};

// The QP that another is connected to, in the segment of its process.
struct far_end {
  shm::segment &segment() const { return host->segment; }
  shm::link &link() const { return segment().head().links[about.device]; }
  bool is_listening() const { return segment().head().is_alive() && row->now.load().accepts_requests(); }
  bool has_receive() const;

  std::shared_ptr<peer> host;
  shm::queue_pair *row;
  shm::connection_attributes about;
};

struct qp_shadow {
  explicit qp_shadow(queue_pair &watched);

  ibv_qp_state state() const { return row.state(); }
  work_queues &queues() const { return subject->queues; }
  std::uint32_t domain() const { return subject->pd->handle; }
  std::uint32_t receive_domain() const { return queues().receives.domain(); }
  shm::link &link_state() const { return segment().head().links[subject->owner().port.device]; }
  shm::segment &segment() const { return subject->node().segment; }
  cq_handle &send_completions() const { return static_cast<cq_handle &>(*subject->send_cq); }
  std::string describe(posted_send const &send) const;
  std::string describe(posted_receive const &receive) const;

  responder::origin link() const;
  outcome last_outcome() const;
  // Of the next request that the peer has yet to accept.
  std::uint32_t device_psn() const;
  // Nothing unless that QP names this one in turn.
  std::optional<far_end> find_far_end() const;

  // Changes whenever something arrives, or may have, and so whenever the device may have written to memory.
  std::uint64_t heard() const;
  // What a post brings can show before it is counted there, so ask this first.
  bool is_written_to() const { return shm::hazard::is_held(row); }
  // The request of a reliable QP that the peer has yet to accept, or that it refused.
  posted_send *first_unsent();

  void forget_sends();

  std::mutex mutex;  // held across each post, so that a request is here before its completion is looked for
  queue_pair *subject;  // null once destroyed
  shm::queue_pair &row;
  std::uint32_t const number;
  ibv_qp_type const type;
  bool signals_all = false;
  std::shared_ptr<srq_shadow> shared_receives;

  std::deque<posted_send> sends;
  receive_shadow receives;
  std::uint32_t next_psn = 0;
  std::uint32_t mtu = 0;
  std::uint64_t posts = 0;
  std::uint32_t fills = 0;  // reads and atomics, counted when posted
  std::uint32_t fills_in_flight = 0;
  std::uint32_t unfenced_fills = 0;  // since the last fence

  // A mistake that dooms it has been reported, so what follows from it is no news.
  std::atomic<bool> is_explained = false;
  // It has been reset since a connection, so its peer may still be in that one, and about to start over too.
  bool has_started_over = false;
  // Its failure is no news: the program asked for it, or has been told why.
  bool is_known_failed = false;
  std::uint32_t most_fills_in_flight = 0;
  std::uint32_t stalled_psn = 0;
  unsigned stalled_patrols = 0;
  std::uint32_t last_expected_psn = 0;
};

// The shadows of one kind of queue. Its lock is never held while a shadow's is taken.
template <class Key, class Shadow>
class shadow_table {
 public:
  void add(Key key, std::shared_ptr<Shadow> shadow) {
    std::scoped_lock const lock(mutex_);
    shadows_[key] = std::move(shadow);
  }
  void remove(Key key) {
    std::scoped_lock const lock(mutex_);
    shadows_.erase(key);
  }
  std::shared_ptr<Shadow> find(Key key) {
    std::scoped_lock const lock(mutex_);
    auto const found = shadows_.find(key);
    return found == shadows_.end() ? nullptr : found->second;
  }
  std::vector<std::shared_ptr<Shadow>> all() {
    std::scoped_lock const lock(mutex_);
    std::vector<std::shared_ptr<Shadow>> copies;
    copies.reserve(shadows_.size());
    for (auto const &[key, shadow] : shadows_) copies.push_back(shadow);
    return copies;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<Key, std::shared_ptr<Shadow>> shadows_;
};

shadow_table<std::uint32_t, qp_shadow> &qp_shadows();  // by QP number
shadow_table<ibv_srq const *, srq_shadow> &srq_shadows();

// A QP's shadow, under its lock. It is empty once the QP's destruction has begun, although a thread that
// holds one of its events may go on using the QP until it acknowledges that.
class locked_qp {
 public:
  explicit locked_qp(std::shared_ptr<qp_shadow> shadow) : shadow_(std::move(shadow)) {
    if (shadow_) lock_ = std::unique_lock(shadow_->mutex);
  }
  explicit locked_qp(std::uint32_t number) : locked_qp(qp_shadows().find(number)) {}
  // Also empty if another thread has the lock.
  locked_qp(std::shared_ptr<qp_shadow> shadow, std::try_to_lock_t mode)
      : shadow_(std::move(shadow)), lock_(shadow_->mutex, mode) {}

  explicit operator bool() const { return lock_ && shadow_->subject != nullptr; }
  qp_shadow &operator*() const { return *shadow_; }
  qp_shadow *operator->() const { return shadow_.get(); }

 private:
  std::shared_ptr<qp_shadow> shadow_;
  std::unique_lock<std::mutex> lock_;
};

// Visits each QP's shadow, under its lock. With std::try_to_lock, it passes over those that are busy.
template <class Visit, class... Mode>
void for_each_qp(Visit visit, Mode... mode) {
  for (auto &shadow : qp_shadows().all()) {
    if (locked_qp const qp(std::move(shadow), mode...); qp) visit(*qp);
  }
}

}  // namespace soft::check
