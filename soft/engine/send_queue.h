#pragma once

#include "engine/completion_queue.h"
#include "engine/datagram.h"
#include "engine/pending_queue.h"

namespace soft {

class chain_hazard;
class work_queues;

// The requester's part: runs each request inside its post, and keeps those that must wait, in order. Guarded
// by the send CQ's lock.
//
//   post ──> run_cached ── a miss ──> vet ──> run ──> responder ──> fills the caches
//                                      └──> pending queue ── each later chance ──┘
class send_queue {
 public:
  struct retry_attributes {
    std::uint8_t timeout = 0;
    std::uint8_t retries = 0;
    std::uint8_t rnr_retries = 0;
  };
  struct description {
    ibv_qp_cap sizes;
    std::uint32_t number;
    ibv_qp_type type;
    bool signals_all;
    bool blocks_own_multicast;
  };

  send_queue(work_queues &owner, completion_queue &completions, description const &about);

  [[gnu::always_inline]] int post(ibv_send_wr *request, ibv_send_wr **bad) {
    return request != nullptr && request->next == nullptr ? post_one(request, bad) : post_any(request, bad);
  }
  [[gnu::always_inline]] int post_one(ibv_send_wr *request, ibv_send_wr **bad) {
    auto const opcode = static_cast<unsigned>(request->opcode);
    if (opcode >= cached_opcodes || !completions_.guard.try_lock()) [[unlikely]]
      return post_any(request, bad);
    bad_ = bad;
    if (head_.epoch.load() != warm_epoch_) [[unlikely]]
      return post_rest(request);
    return cached.alone[opcode](*this, request);
  }
  // Posts all of a chain or none. Its lists fit, and `changes` has one for each request that binds or
  // configures.
  int post_whole(ibv_send_wr *request, std::uint32_t count, std::list<key_change> &changes);

  // Runs the pending requests as far as they go, or flushes them if the QP has failed. Tells whether none is
  // left.
  bool advance(prompter who);
  // A slot comes free only when a completion at or after it is polled. Gives the QP's number.
  std::uint32_t retire(std::uint32_t sequence) {
    full_at_ = sequence + about_.sizes.max_send_wr;
    return about_.number;
  }
  void clear();
  void forget_retries() { waiting_for_ = {}; }

  static constexpr char const *full =
      "the send queue is full: a slot comes free when its completion, or a later one, is polled";
  // Why a request may not be posted, however empty the queue.
  struct refusal {
    int code = 0;
    char const *why = nullptr;
  };
  refusal vet(ibv_send_wr const &request) const;

  soft::responder responder;
  retry_attributes retrying;
  // For --check: why the last post was refused, and why the QP's request failed or is waiting.
  char const *last_refusal = nullptr;
  outcome last_outcome;
  // Whether a handle in a request has been destroyed, or is a forked child's copy.
  static inline std::atomic<bool (*)(ibv_context const *)> is_stale = nullptr;

 private:
  using clock = std::chrono::steady_clock;
  enum class progress { done, waiting, failed };

  // In cached_requests.cpp, and indexed by opcode. One of `chains` runs the requests of its kind at the head
  // of a chain, and gives the rest.
  static constexpr std::size_t cached_opcodes = IBV_WR_LOCAL_INV;
  struct runners {
    std::array<int (*)(send_queue &, ibv_send_wr *), cached_opcodes> alone;
    std::array<ibv_send_wr *(*)(send_queue &, ibv_send_wr *), cached_opcodes> chains;
  };
  [[gnu::visibility("hidden")]] static runners const cached;
  template <ibv_wr_opcode Opcode, std::uint32_t Longest>
  bool run_one(ibv_send_wr const &request, chain_hazard &hazard, unsigned &flags);
  template <ibv_wr_opcode Opcode>
  void end_run(std::uint32_t count, chain_hazard const &hazard, unsigned flags);
  template <ibv_wr_opcode Opcode>
  static ibv_send_wr *run_cached(send_queue &self, ibv_send_wr *request);
  [[gnu::always_inline]] bool is_warm(ibv_send_wr const *request) const {
    return __builtin_expect(request != nullptr && static_cast<unsigned>(request->opcode) < cached_opcodes &&
                                head_.epoch.load() == warm_epoch_,
                            true);
  }

  // These take over the lock from their caller.
  template <ibv_wr_opcode Opcode>
  static int post_alone(send_queue &self, ibv_send_wr *request);
  int post_chain(ibv_send_wr *request);
  int post_rest(ibv_send_wr *request);

  int post_any(ibv_send_wr *request, ibv_send_wr **bad);
  void admit(ibv_send_wr const &request);
  void finish_posting();
  bool must_wait(ibv_send_wr const &request);

  progress run(ibv_send_wr const &request, std::uint32_t sequence);
  outcome gather(ibv_send_wr const &request);
  outcome execute(ibv_send_wr const &request, local_bytes const &local);
  outcome change_key(ibv_send_wr const &request);
  progress conclude(ibv_send_wr const &request, std::uint32_t sequence, outcome result, std::size_t length);
  bool may_wait(outcome result);
  std::optional<std::size_t> digest(ibv_send_wr const &request);
  progress run_first();
  progress run_first_out_of_order();
  bool is_due();
  std::uint32_t first_waiting() const { return posted_ - pending_.size() + 1; }

  completion_queue &completions_;
  shm::header &head_;
  std::uint64_t warm_epoch_ = 0;  // ours, while the caches say all that a request must be checked against
  ibv_send_wr **bad_ = nullptr;   // of the post that holds the lock; an argument would cost a register
  std::uint32_t posted_ = 0;
  std::uint32_t full_at_;
  std::uint32_t longest_;
  std::uint32_t mtu_bits_ = 0;
  unsigned always_set_flags_;
  description const about_;
  key_cache local_keys_;

  work_queues &owner_;
  node &node_;
  std::uint64_t keys_epoch_ = 0;
  pending_queue pending_;
  datagram_sender datagrams_;
  outcome waiting_for_;  // what the first request ends with at `deadline_`
  clock::time_point deadline_;
  clock::time_point rnr_timer_end_;  // only under chaos
  std::uint64_t due_ = 0;            // when the first request has crossed a slow link
  std::uint32_t lateness_ = 0;       // the chances that chaos lets pass
  bool is_stranded_ = false;         // the pending requests came after the only flush
};

}  // namespace soft
