#pragma once

#include <chrono>

#include "queue/backlog.h"
#include "queue/completion_queue.h"
#include "queue/datagram.h"
#include "queue/unreliable.h"
#include "queue/visit.h"

namespace soft {

class queue_pair;

// The requester's part: runs each request inside its post, and keeps those that must wait, in order.
// Guarded by the send CQ's lock. The rarer opcodes, and all requests of an unreliable QP, pass through
// the backlog.
class send_queue {
 public:
  struct patience {
    std::uint8_t timeout = 0;
    std::uint8_t retries = 0;
    std::uint8_t rnr_retries = 0;
  };

  send_queue(queue_pair &owner, shared::queue_pair &state, completion_queue &completions,
             ibv_qp_cap const &sizes, bool signal_all, bool blocks_own_multicast);

  [[gnu::always_inline]] int post(ibv_send_wr *request, ibv_send_wr **bad) {
    if (distraction::any() || !is_common(request)) [[unlikely]]
      return post_with_care(request, bad);
    return express_posters[request->opcode](*this, request, bad);
  }
  // Posts all of a linked batch or none. `changes` has one for each request that binds or configures a key.
  int post_whole(std::span<ibv_send_wr> batch, std::list<key_change> &changes);

  // Whether a bind's window and region still exist.
  static bool names_live_objects(ibv_send_wr const &request);

  // Runs the backlog as far as it goes, or flushes it if the QP has failed. Tells whether it is empty.
  bool advance(prompter who);

  // A slot comes free only when a completion at or after it is polled.
  void retire(std::uint32_t sequence) { retired_ = sequence; }
  void clear();
  void forget_retries() { waiting_for_ = IBV_WC_SUCCESS; }

  connection link;
  patience retrying;
  reply_hint hint;

 private:
  using clock = std::chrono::steady_clock;
  enum class outcome { done, waiting, failed };

  bool is_full() const { return posted_ - retired_ == sizes_.max_send_wr; }

  // In express.cpp.
  using poster = int (*)(send_queue &, ibv_send_wr *, ibv_send_wr **);
  [[gnu::visibility("hidden")]] static std::array<poster, common_opcodes> const express_posters;
  static bool is_common(ibv_send_wr const *request) {
    return request != nullptr && static_cast<unsigned>(request->opcode) < common_opcodes;
  }
  int post_with_care(ibv_send_wr *request, ibv_send_wr **bad);
  template <ibv_wr_opcode Opcode>
  static int post_express(send_queue &self, ibv_send_wr *request, ibv_send_wr **bad);
  // `Carried` is for messages that fit in their completions.
  template <ibv_wr_opcode Opcode, bool Carried>
  int post_express_as(ibv_send_wr *request, ibv_send_wr **bad);
  template <ibv_wr_opcode Opcode, bool Carried>
  int post_express_locked(ibv_send_wr *request, ibv_send_wr **bad);
  template <ibv_wr_opcode Opcode, bool Carried, bool Lone>
  ibv_send_wr *sit_and_run(ibv_send_wr *request);
  template <ibv_wr_opcode Opcode, bool Carried, bool Lone>
  ibv_send_wr *run_express(ibv_send_wr *request);
  template <ibv_wr_opcode Opcode, bool Carried, bool Lone, class Run>
  ibv_send_wr *run_express(ibv_send_wr *request, Run run);
  template <ibv_wr_opcode Opcode, bool Carried, bool Lone>
  bool find_local(ibv_send_wr const &request, std::byte *&bytes, std::uint32_t &length);
  [[gnu::noinline]] void learn_local_key(std::uint32_t key);

  // Takes over the lock from its caller.
  int post_locked(ibv_send_wr *request, ibv_send_wr **bad);
  void defer(ibv_send_wr const &request);
  void open_express(visit &far);
  bool fits(ibv_send_wr const &request) const;
  int vet(ibv_send_wr const &request) const;
  bool is_prompt();
  bool may_run_in_post();
  bool run_chain(ibv_send_wr *&request);
  int post_late(ibv_send_wr *request, ibv_send_wr **bad, bool struck);
  template <class Far>
  outcome run(Far &far, ibv_send_wr const &request, std::uint32_t sequence);
  template <class Local, class Far, class List>
  outcome run(Far &far, ibv_send_wr const &request, List list, std::uint32_t sequence);
  template <class Far>
  outcome run_derived(Far &far, ibv_send_wr const &request, std::uint32_t sequence);
  template <class Far>
  outcome conclude(Far &far, ibv_send_wr const &request, std::uint32_t sequence, ibv_wc_status status,
                   std::size_t length);
  ibv_wc_status check_length(ibv_send_wr const &request, std::size_t length) const;
  outcome change_key();
  outcome run_remote(prompter who);
  outcome end_badly(ibv_send_wr const &request, std::uint32_t sequence, ibv_wc_status status,
                    std::uint32_t rnr_timer);
  bool may_wait(ibv_wc_status reason, std::uint32_t rnr_timer);
  void complete(ibv_send_wr const &request, std::uint32_t sequence, ibv_wc_status status, std::size_t length);
  void run_backlog(prompter who);
  template <class Far>
  outcome run_in_order(Far &far, prompter who);
  template <class Far>
  outcome run_first(Far &far);
  outcome run_first_out_of_order(visit &far);
  void drop_first();
  bool finds_target();
  std::uint32_t first_waiting() const { return posted_ - backlog_.size() + 1; }

  queue_pair &owner_;
  soft::node &node_;
  shared::queue_pair &state_;
  completion_queue &completions_;
  ibv_qp_cap const sizes_;
  express_route express_;  // closed while there is a backlog
  std::uint32_t longest_express_ = 0;
  known_key local_key_;
  std::uint64_t max_message_;
  unsigned always_set_flags_;
  std::uint32_t posted_ = 0;
  std::uint32_t retired_ = 0;
  backlog backlog_;
  datagram_sender datagrams_;
  unreliable_sender unreliable_;
  ibv_wc_status waiting_for_ = IBV_WC_SUCCESS;  // what the first request ends with at `deadline_`
  clock::time_point deadline_;
  clock::time_point rnr_timer_end_;  // only under chaos
  bool is_stranded_ = false;         // the backlog came after the only flush
  // Whether requests may run straight from their post. Those paths know of no quirk, and of no missing
  // opcode.
  bool const is_direct_ = device_limits().atomics != 0 && !device_quirks().reads_entry_zero;
  std::uint32_t lateness_ = 0;  // the chances that chaos lets pass
};

}  // namespace soft
