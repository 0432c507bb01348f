#pragma once

#include <verbena/channel.h>

#include <algorithm>
#include <deque>
#include <list>

#include "channel/credit_counter.h"
#include "channel/wire.h"
#include "transfer/posting.h"

namespace verbena::detail {

// The hidden half of a channel. It needs the owner of its QP's CQ.
//
// A completion only takes note, and resumes the receiver whose message it is. All else is left to run(), a
// job that comes behind that receiver, so a reply is posted before any receive is posted again.
class channel_core final : public job, public std::enable_shared_from_this<channel_core> {
 public:
  // Opening, closing and failing, in lifetime.cpp.

  // Throws for options or a QP that will not do.
  channel_core(std::shared_ptr<qp> connection, channel_options const &options);
  ~channel_core() { unlink(); }

  static task<std::shared_ptr<channel_core>> make(std::shared_ptr<qp> connection, channel_options options);
  // These two are for any loop.
  task<void> greet();
  static task<void> close(std::shared_ptr<channel_core> closed);
  // For the destructor of the public object.
  static void release(std::shared_ptr<channel_core> dropped);

  channel_options const &limits() const { return limits_; }
  std::shared_ptr<qp> const &qp_ptr() const { return qp_; }

  void cancel_wait(channel_wait &cancelled, std::errc reason);
  // For a frame that is being destroyed.
  void withdraw(channel_wait &dropped);

  // In sending.cpp and receiving.cpp; arrival.cpp checks what the peer sends. These are for any loop, and the
  // starts tell whether the caller must wait.

  inline bool start_sending(channel_wait &send, std::coroutine_handle<> caller, fiber *chain);
  inline bool start_receiving(channel_wait &receive, std::coroutine_handle<> caller, fiber *chain);
  void put_back(pooled buffer, std::span<std::byte const> content);

 private:
  using stage = channel_wait::stage;
  class rendezvous_request;
  class news;

  // One of the channel's own requests, whose end calls `Derived::end`.
  template <class Derived>
  struct own_request : request {
    own_request(channel_core &owner, work_queue &on, verb kind) : request(on, kind), core(owner) {
      send_flags = 0;
      call_at_end<end_of>();
    }
    static void end_of(request &ended) { static_cast<Derived &>(ended).end(); }

    channel_core &core;
  };

  // A receive: posted, holding an unread message, or spent.
  struct receive_buffer final : own_request<receive_buffer>, link {
    explicit receive_buffer(channel_core &owner) : own_request(owner, owner.pair_->receives, verb::receive) {}
    void end();

    pooled buffer;
    std::size_t size = 0;  // of the message
    std::uint32_t frames = 1;
    bool is_rendezvous = false;
    bool is_here = false;      // whether `buffer` holds the message
    bool is_returned = false;  // by a combinator, so its credit has been counted
    remote_mr range;           // of a rendezvous request
  };

  // A send of one frame.
  struct eager_buffer final : own_request<eager_buffer>, link {
    explicit eager_buffer(channel_core &owner)
        : own_request(owner, owner.pair_->sends, verb::send_with_imm) {}
    void end();
    request &with_copy();

    pooled buffer;
    wire::kind holds{};
  };

  // The read of the oldest unread message. It goes to the first receiver's memory, or else to a buffer of
  // ours, and then that receiver may leave.
  struct rendezvous_read final : own_request<rendezvous_read> {
    rendezvous_read(channel_core &owner, receive_buffer &offered)
        : own_request(owner, owner.pair_->sends, verb::read), of(offered) {}
    void end();

    receive_buffer &of;
    local_slice into;
    std::size_t done = 0;  // It takes several reads if it is longer than the port's messages.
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
  void run_soon() {
    if (!is_linked() && !is_retired_) cq_.schedule(*this);
  }

  // Runs `work` on the owner, as the wait's detour.
  bool start_detour(channel_wait &wait, task<void> work, std::coroutine_handle<> caller, fiber *chain);
  // Tells whether the wait may begin, which it may not in a cancelled fiber.
  static bool admit(channel_wait &wait, char const *what, fiber const &chain) {
    if (chain.is_cancelled()) [[unlikely]]
      wait.failure = cancellation(chain.reason, what);
    return !chain.is_cancelled();
  }
  static void enqueue(channel_wait &waiting, list<channel_wait> &queue, stage reason) {
    waiting.now = reason;
    queue.push_back(waiting);
  }
  void wake(channel_wait &ended) {
    ended.unlink();
    if (ended.has_message) ended.source = weak_from_this();
    if (ended.is_waiting()) cq_.schedule(ended);
    // While run() is queued, no later receiver is resumed ahead of this one.
    if (std::exchange(ended.now, stage::ended) == stage::receiving) run_soon();
  }
  void wake(channel_wait &ended, error const &why);

  void fail(error const &cause);
  void fail_with_qp();
  void note_failed_request(request const &failed);
  task<void> post_receives();
  task<void> exchange_hellos();
  task<void> say_end();
  void stop();
  error explain(char const *what, error::effect so_far = error::effect::none) const;

  // Whether no frame is to be sent any more.
  bool is_over() const { return has_sent_end_ || has_peer_ended_ || failure_; }
  bool can_post() const { return !spare_.empty() && pair_->can_send(); }
  bool is_small(channel_wait const &send) const {
    return send.bytes.length() <= copy_limit_ && (send.bytes.is_host_memory() || send.bytes.length() == 0);
  }
  bool send_slowly(channel_wait &send, std::coroutine_handle<> caller, fiber *chain);
  static task<void> send_on_owner(std::shared_ptr<channel_core> self, local_slice bytes,
                                  channel_wait::memory whose);
  static task<void> send_by_rendezvous(std::shared_ptr<channel_core> self, local_slice bytes,
                                       channel_wait::memory whose);
  // The next frame, whose body is still the caller's.
  eager_buffer &next_frame(wire::kind what, std::span<std::byte const> body);
  void post_now(wire::kind what, std::span<std::byte const> body);
  void post_hello(std::span<std::byte const> body);
  bool can_post_whole(channel_wait const &send);
  void serve_senders();
  void refuse_senders();
  void end_if_closing();

  // Gives a receiver that it has served, and that may be resumed now.
  channel_wait *arrive(receive_buffer &filled);
  // Tells whether the first receiver has been served.
  bool receive_in_place();
  channel_wait *accept(receive_buffer &filled, ibv_wc const &completion);
  void accept_hello(receive_buffer &filled, ibv_wc const &completion);
  // Tells whether the message is whole.
  bool accept_part(receive_buffer &filled, wire::kind what);
  void accept_control(receive_buffer &filled, wire::header header);
  static task<void> receive_on_owner(std::shared_ptr<channel_core> self, channel_wait &outer);
  void serve_receivers();
  bool serve(channel_wait &receive);
  // The longest message that is here and can be handed over.
  static std::size_t room_in(channel_wait const &receive) {
    if (receive.whose == channel_wait::memory::library) return SIZE_MAX;
    return receive.bytes.is_host_memory() ? receive.bytes.length() : 0;
  }
  void hand_over(receive_buffer &oldest, channel_wait &receive) {
    if (receive.whose == channel_wait::memory::library) {
      receive.buffer = std::move(oldest.buffer);
    } else {
      std::copy_n(oldest.buffer.slice().bytes().begin(), oldest.size, receive.bytes.bytes().begin());
      if (oldest.is_rendezvous || oldest.frames != 1) oldest.buffer = {};
    }
    mark_taken(oldest, receive);
  }
  void mark_taken(receive_buffer &oldest, channel_wait &receive) {
    receive.has_message = true;
    receive.length = oldest.size;
    oldest.unlink();
    if (oldest.is_returned) [[unlikely]]
      return forget_returned(oldest);
    spent_.push_back(oldest);
    credits_.note_taken(std::exchange(oldest.frames, 1), oldest.is_rendezvous);
  }
  void forget_returned(receive_buffer const &taken);
  void start_read(receive_buffer &oldest, channel_wait &receive);
  void read_on();
  void restock();
  void return_credit();

  std::shared_ptr<qp> qp_;
  std::shared_ptr<qp::impl> const pair_;
  cq::impl &cq_;
  channel_options limits_;
  channel_options own_limits_;  // The peer's hello may come before ours has left.
  std::size_t copy_limit_ = 0;
  std::size_t split_limit_ = 0;  // Without windows, copying in parts spares a registration.
  credit_counter credits_;

  list<eager_buffer> spare_;
  list<receive_buffer> unread_;
  list<receive_buffer> spent_;

  list<channel_wait> senders_;
  list<channel_wait> offered_;
  list<channel_wait> receivers_;
  list<channel_wait> watchers_;

  std::uint32_t posted_receives_ = 0;
  bool is_greeted_ = false;
  bool takes_sends_ = true;
  bool is_closing_ = false;
  bool has_sent_end_ = false;
  std::optional<request::outcome> end_outcome_;
  bool has_lost_message_ = false;
  bool has_peer_ended_ = false;
  bool is_stopped_ = false;  // by close() or the destructor
  bool is_retired_ = false;
  std::uint64_t refused_rendezvous_ = 0;  // whose senders have heard that the peer did not take them
  std::optional<error> failure_;

  // The parts of a message that have come so far.
  struct {
    pooled buffer;
    std::size_t size = 0;
    std::uint32_t frames = 0;
  } parts_;
  std::optional<rendezvous_read> read_;
  std::deque<receive_buffer> receive_buffers_;
  std::deque<eager_buffer> eager_buffers_;
  std::list<receive_buffer> returned_;
};

}  // namespace verbena::detail
