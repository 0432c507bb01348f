#pragma once

#include "engine/receive_queue.h"
#include "engine/send_queue.h"
#include "settings/fault_injector.h"

namespace soft {

// A QP as the engine sees it: its row in the segment, and its two queues.
class work_queues {
 public:
  struct description {
    completion_queue &send_completions;
    completion_queue &receive_completions;
    shared_receive_queue *srq;
    std::uint32_t serial;
    std::uint32_t domain;
    ibv_qp_type type;
    ibv_qp_cap sizes;
    bool signals_all;
    bool scatters_to_cqe;
    bool blocks_own_multicast;
    std::function<void(ibv_event_type)> raise;
  };

  work_queues(soft::node &own, description const &from);
  ~work_queues();

  [[gnu::always_inline]] int post_receive(ibv_recv_wr *request, ibv_recv_wr **bad) {
    auto &guard = receive_completions.guard;
    if (fault_injector::is_on() || !guard.try_lock()) [[unlikely]]
      return post_receive_slowly(request, bad);
    if (takes_receives_ && !row.wanted.load(std::memory_order_relaxed)) [[likely]] {
      while (request != nullptr && request->num_sge == 1 && receives.post_to_ring<true>(*request))
        request = request->next;
    }
    guard.unlock();
    return request == nullptr ? 0 : post_receive_slowly(request, bad);
  }

  // Shows peers the attributes that `change` leaves, and moves on unless the QP has failed meanwhile.
  void modify(ibv_qp_state from, ibv_qp_state to,
              std::function<void(shm::connection_attributes &, send_queue &)> const &change);
  void fail();
  // Returns once no peer writes through the QP.
  void reset();

  // For the scheduler, under its lock. The first tells whether nothing is left to do.
  bool advance(prompter who);
  // Tells whether that process had been writing here.
  bool evict(shm::node_id dead);
  void relay_srq_events() const;
  void raise_noted_events();
  bool is_stalled = false;

  // Whether what is posted now to an empty queue would never be flushed. irdma's provider asks for a second
  // flush only if the handle says that the QP has failed.
  bool misses_flush() const {
    return device_quirks().flushes_once && row.state() == IBV_QPS_ERR && !is_known_failed;
  }
  std::atomic<bool> is_known_failed = false;

  std::uint32_t index() const { return index_.index; }

  soft::node &node;
  completion_queue &send_completions;
  completion_queue &receive_completions;

 private:
  index_pool::lease index_;
  bool takes_receives_ = false;  // into a ring, which no flush has to follow; guarded by the receive CQ

 public:
  shm::queue_pair &row;
  std::uint32_t const number;
  shm::connection_attributes about{};  // guarded by the send CQ
  receive_queue receives;
  send_queue sends;

 private:
  int post_receive_slowly(ibv_recv_wr *request, ibv_recv_wr **bad);
  void ring_initiator();
  bool answer_atomic();
  bool flush_receives();
  void announce_receives();

  std::function<void(ibv_event_type)> raise_;
  std::atomic<std::uint32_t> peer_number_ = 0;
  bool are_receives_stranded_ = false;  // guarded by the receive CQ
  bool is_flushed_ = false;             // guarded by the scheduler
};

}  // namespace soft
