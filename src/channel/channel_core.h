#pragma once

#include <verbena/channel.h>

#include <algorithm>
#include <deque>

#include "channel/ledger.h"
#include "channel/wire.h"
#include "queue/queue_pair.h"

namespace verbena::detail {

// The inside of a channel. It needs the right to touch its QP's CQ.
//
// A completion only takes note, and wakes the receiver whose message it is. All else is left to run(), a job
// that comes behind that receiver, so a reply is posted before any receive is posted again.
class channel_core final : public job, public std::enable_shared_from_this<channel_core> {
 public:
  // Opening, closing and failing, in lifetime.cpp.

  // Throws for options or a QP that will not do.
  channel_core(std::shared_ptr<qp> connection, channel_options const &options);
  ~channel_core() { unlink(); }

  task<void> greet();
  static task<void> close(std::shared_ptr<channel_core> closed);
  // For the destructor of the public object.
  static void release(std::shared_ptr<channel_core> dropped);

  // The QP is gone, so nothing is left to run.
  void retire() {
    is_retired_ = true;
    unlink();
  }

  channel_options const &limits() const { return limits_; }
  std::shared_ptr<qp> const &qp_ptr() const { return qp_; }

  void cancel_wait(channel_wait &cancelled, std::errc reason);
  // For a frame that is being destroyed.
  void withdraw(channel_wait &dropped);

  // In sending.cpp and receiving.cpp; arrival.cpp checks what the peer sends. The starts tell whether the
  // caller must wait.

  bool is_small(channel_wait const &send) const {
    return send.bytes.length() <= copy_limit_ && (send.bytes.is_host_memory() || send.bytes.length() == 0);
  }
  // Tells whether it has sent the message.
  inline bool send_inline(local_slice const &bytes, fiber const *chain);
  bool start_small(channel_wait &send, std::coroutine_handle<> caller, fiber *chain);
  task<void> start_large(channel_wait const &send, fiber const *chain);
  inline bool start_receiving(channel_wait &receive, std::coroutine_handle<> caller, fiber *chain);

 private:
  using stage = channel_wait::stage;
  class offering;
  class news;

  // A receive: posted, holding an unread message, or spent.
  struct letter final : own_request {
    explicit letter(channel_core &owner)
        : own_request(owner.pair_->receives, verb::receive, local_slice()), core(owner) {}
    void end(ibv_wc const &completion) override;

    // It keeps its room in the CQ until it is posted again, or a credit could promise a receive that has to
    // wait.
    void hold_room() {
      core.cq_.room.take(side::receives, 1);
      holds_room = true;
    }
    void give_room_back() {
      if (std::exchange(holds_room, false)) core.cq_.room.give_back(side::receives, 1);
    }

    channel_core &core;
    bool holds_room = false;
    pooled buffer;
    std::size_t size = 0;  // of the message
    bool is_offer = false;
    bool is_here = false;  // whether `buffer` holds the message
    remote_mr range;       // of an offer
  };

  // A send of one frame.
  struct envelope final : own_request {
    explicit envelope(channel_core &owner)
        : own_request(owner.pair_->sends, verb::send_with_imm, local_slice()), core(owner) {}
    void end(ibv_wc const &completion) override;

    channel_core &core;
    pooled buffer;
    wire::kind holds{};
  };

  // The read of the oldest unread message. It goes to the first receiver's memory, or else to a buffer of
  // ours, and then that receiver may leave.
  struct fetch final : own_request {
    fetch(channel_core &owner, remote_mr const &range, local_slice const &into)
        : own_request(owner.pair_->sends, verb::read, range, into), core(owner) {}
    void end(ibv_wc const & /*completion*/) override { core.run_soon(); }

    channel_core &core;
    pooled buffer;
    std::optional<local_mr> registration;
    channel_wait *receiver = nullptr;
  };

  void run() override;
  // After a small message has arrived.
  bool has_work() const {
    return credits_.must_restock() || !unread_.empty() || !senders_.empty() || !offered_.empty() ||
           !watchers_.empty() || is_closing_ || failure_;
  }
  // Nothing runs while no loop drives the CQ, so whoever then has to wait for run() calls this too.
  void run_soon() {
    if (!is_linked() && !is_retired_ && cq_.owner() != nullptr) cq_.owner()->push(*this);
  }

  bool is_at_home(fiber const *chain) const {
    return cq_.is_owned_here() && (chain == nullptr || !chain->is_cancelled());
  }
  // Throws unless the caller is, or now becomes, at home.
  void admit(char const *what, fiber const *chain);
  static void enqueue(channel_wait &waiting, list<channel_wait> &line, stage reason) {
    waiting.now = reason;
    line.push_back(waiting);
  }
  void wake(channel_wait &ended) {
    ended.unlink();
    ended.now = stage::ended;
    if (ended.is_waiting() && cq_.owner() != nullptr) cq_.owner()->push(ended);
  }
  void wake(channel_wait &ended, error const &why);

  void fail(error const &cause);
  void note_failed_request(operation &failed);
  void stop();
  error explain(char const *what, error::effect so_far = error::effect::none) const;

  // Whether no frame is to be sent any more.
  bool is_over() const { return has_sent_end_ || has_peer_ended_ || failure_; }
  bool can_post() const { return !spare_.empty() && pair_->can_send(); }
  void check_send(std::size_t length, fiber const *chain);
  static task<void> lend_and_offer(std::shared_ptr<channel_core> self, local_slice bytes,
                                   channel_wait::memory whose);
  // The next frame: with its body where it is, or copied.
  envelope &address(wire::kind what, local_slice const &body);
  envelope &seal(wire::kind what, std::span<std::byte const> body);
  void post_now(wire::kind what, std::span<std::byte const> body);
  void serve_senders();
  void refuse_senders();
  void end_if_closing();

  void accept(letter &filled, ibv_wc const &completion);
  void accept_hello(letter &filled, ibv_wc const &completion);
  void accept_control(letter &filled, wire::header header);
  letter *expected_in_place();
  bool take_in_place(channel_wait &receive);
  bool join_receivers(channel_wait &receive, std::coroutine_handle<> caller, fiber *chain);
  void serve_receivers();
  bool serve(channel_wait &receive);
  // The longest message that is here and can be handed over.
  static std::size_t room_in(channel_wait const &receive) {
    if (receive.whose == channel_wait::memory::library) return SIZE_MAX;
    return receive.bytes.is_host_memory() ? receive.bytes.length() : 0;
  }
  void hand_over(letter &oldest, channel_wait &receive) {
    if (receive.whose == channel_wait::memory::library) {
      receive.buffer = std::move(oldest.buffer);
    } else {
      std::copy_n(oldest.buffer.slice().bytes().begin(), oldest.size, receive.bytes.bytes().begin());
      if (oldest.is_offer) oldest.buffer = {};
    }
    mark_taken(oldest, receive);
  }
  void mark_taken(letter &oldest, channel_wait &receive) {
    receive.has_message = true;
    receive.length = oldest.size;
    oldest.unlink();
    spent_.push_back(oldest);
    credits_.note_taken(oldest.is_offer);
  }
  void start_fetch(letter const &oldest, channel_wait &receive);
  void finish_fetch();
  void restock();
  void return_credit();

  std::shared_ptr<qp> qp_;
  std::shared_ptr<queue_pair> const pair_;
  completion_queue &cq_;
  channel_options limits_;
  std::size_t copy_limit_ = 0;
  std::size_t inline_limit_ = 0;
  ledger credits_;

  list<envelope> spare_;
  list<letter> unread_;
  list<letter> spent_;

  list<channel_wait> senders_;
  list<channel_wait> offered_;
  list<channel_wait> receivers_;
  list<channel_wait> watchers_;

  bool is_greeted_ = false;
  bool takes_sends_ = true;
  bool is_closing_ = false;
  bool has_sent_end_ = false;
  bool has_delivered_end_ = false;
  bool has_lost_message_ = false;
  bool has_peer_ended_ = false;
  bool is_stopped_ = false;  // by close() or the destructor
  bool is_retired_ = false;
  std::optional<error> failure_;

  std::optional<fetch> fetch_;
  std::deque<letter> letters_;
  std::deque<envelope> envelopes_;
};

}  // namespace verbena::detail
