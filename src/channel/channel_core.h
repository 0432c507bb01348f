#pragma once

#include <verbena/channel.h>

#include <algorithm>
#include <list>

#include "base/errors.h"
#include "channel/background.h"
#include "channel/credit_counter.h"
#include "channel/wire.h"
#include "memory/pd_impl.h"
#include "queue/hand_over.h"
#include "queue/qp_impl.h"
#include "transfer/flushed.h"

namespace verbena::detail {

template <class... Values>
[[noreturn, gnu::noinline, gnu::cold]] void accuse(fmt::format_string<Values &...> format, Values... values) {
  throw failure(errc::peer_violation, format, values...);
}

// The hidden half of a channel. It needs the owner of its QP's CQ.
//
//   send ──> senders_ ──> the open frame ──> qp::send_with_imm ··> qp::receive ──> unread_ ──> receivers_
//            no credit    until the turn ends
//
// A frame that arrives is only noted, and resumes the receiver whose message it is. All else is left to
// run(), a job that comes behind that receiver.
class channel_core final : public channel_head,
                           public job,
                           public std::enable_shared_from_this<channel_core> {
 public:
  // Opening, closing and failing, in lifetime.cpp.

  // Throws for options or a QP that will not do.
  channel_core(std::shared_ptr<qp> connection, channel_options const &options);
  ~channel_core();

  // These two are for any loop.
  task<void> greet();
  static task<void> close(std::shared_ptr<channel_core> closed);
  // For the destructor of the public object.
  static void release(std::shared_ptr<channel_core> dropped);

  channel_options const &limits() const { return limits_; }
  std::size_t longest_copied() const { return copy_limit_; }
  std::shared_ptr<qp> const &qp_ptr() const { return qp_; }
  fiber &own_fiber() const { return cq_.background; }

  void cancel_wait(channel_wait &cancelled, std::errc reason);
  // For a frame that is being destroyed.
  void forget(channel_wait &dropped);

  // In sending.cpp and receiving.cpp. These are for any loop, and the starts tell whether the caller must
  // wait.

  inline bool try_send_alone(void const *loop, pieces message);
  bool start_sending(channel_wait &send, std::coroutine_handle<> caller, fiber *chain);
  bool try_enqueue(pieces message);
  void flush() {
    if (cq_.is_owned_here()) post_open_frame();
  }
  inline bool start_receiving(channel_wait &receive, std::coroutine_handle<> caller, fiber *chain);
  void put_back(delivery returned);

  // For calls, on the owner.

  // Whether every message that has reached this host has been received.
  bool is_caught_up() {
    return unread_.empty() && parts_.frames == 0 && !receivers_.empty() && !is_coming(std::nullopt);
  }
  // Set when the peer is short of credit, and so may have messages waiting.
  bool has_peer_waited = false;

 private:
  using stage = channel_wait::stage;
  using purpose = channel_wait::purpose;

  // What a lane sends next. Awaiting it makes that the idle lane.
  struct next_frame : std::suspend_always {
    explicit next_frame(channel_core &of) : core(of) {}
    void await_suspend(std::coroutine_handle<> waiting) {
      lane = waiting;
      core.idle_ = this;
    }

    channel_core &core;
    std::coroutine_handle<> lane;
    wire::kind what{};
    local_slice body;
    pooled buffer;  // which holds the body, unless that of a later frame or `copy` does
    std::array<std::byte, 128> copy;
  };

  // A frame of messages that has come, or an offer.
  struct arrival {
    delivery rest;                  // what is left to take
    std::uint32_t credits = 0;      // that taking it returns
    std::uint32_t number = 0;       // of an offer
    std::size_t offered = 0;        // bytes, until they have been read
    std::vector<remote_mr> ranges;  // that hold them
    bool was_read = false;          // An offer becomes a message so.
  };
  using arrivals = std::list<arrival>;

  // Ends when that list is woken.
  class [[nodiscard]] news final : public awaiter<news>, channel_wait {
   public:
    news(channel_core &of, list<channel_wait> &among) : channel_wait(of, purpose::watch), among_(among) {}

    bool suspend(std::coroutine_handle<> caller, fiber *chain);
    using channel_wait::take_failure;
    void await_resume() { conclude(); }

   private:
    list<channel_wait> &among_;
  };

  void run() override;
  // After a message has arrived, and gone to its receiver.
  bool has_work() const {
    return credits_.must_repay() || !senders_.empty() || !watchers_.empty() || is_closing_;
  }
  void run_soon() {
    if (!is_linked() && !is_retired_) cq_.schedule(*this);
  }

  task<void> on_its_owner(task<void> work) { return as_pooled_task(on_owner(cq_, std::move(work))); }
  static bool start_detour(channel_wait &wait, task<void> work, std::coroutine_handle<> caller,
                           fiber *chain) {
    wait.now = stage::detoured;
    return wait.rare().detour.emplace(std::move(work)).suspend(caller, chain);
  }
  // Tells whether the wait may begin, which it may not in a cancelled fiber.
  static bool admit(channel_wait &wait, char const *what, fiber const &chain) {
    if (chain.is_cancelled()) [[unlikely]]
      wait.rare().failure = cancellation(chain.reason, what);
    return !chain.is_cancelled();
  }
  static void enqueue(channel_wait &waiting, list<channel_wait> &queue, stage reason) {
    waiting.now = reason;
    queue.push_back(waiting);
  }
  void wake(channel_wait &ended) {
    ended.unlink();
    if (ended.taken) ended.rare().source = weak_from_this();
    cq_.schedule(ended);
    // While run() is queued, no later receiver is resumed ahead of this one.
    if (std::exchange(ended.now, stage::ended) == stage::receiving) run_soon();
  }
  void wake(channel_wait &ended, error const &why);
  void wake_all(list<channel_wait> &ended) {
    while (!ended.empty()) wake(ended.front());
  }

  void fail(error const &cause);
  void note_end_of_qp();
  task<void> begin_receiving();
  task<void> exchange_hellos();
  task<void> say_end();
  void stop();
  error explain(char const *what, error::effect so_far = error::effect::none) const;

  // Copied messages and control frames, in sending.cpp.

  // Whether no frame is to be sent any more.
  bool is_over() const { return has_sent_end_ || has_peer_ended_ || failure_; }
  bool can_post() const { return free_slots_ != 0 && pair_->can_send(); }
  bool send_slowly(channel_wait &send, std::coroutine_handle<> caller, fiber *chain);
  static task<void> send_on_owner(std::shared_ptr<channel_core> self, pieces message, purpose kind);
  // These tell whether there was room for the message, and throw if there is no memory.
  inline bool copy_out(pieces message, std::size_t length, bool may_linger);
  bool copy_to_new_frame(pieces message, std::size_t length, bool may_linger);
  void post_open_frame();
  background send_frames();
  inline next_frame &idle_frame();
  inline void send_frame(wire::kind what, local_slice const &body, pooled buffer = {});
  // For a body of up to `longest_short_` bytes, which goes inline.
  inline void send_short(wire::kind what, pieces body, std::size_t length);
  // With no memory for a copy of the body, the channel fails.
  void post_control(wire::kind what, wire::body body = {});
  void serve_senders();
  void refuse_senders();
  void return_credit();
  void end_if_closing();

  // Large messages that we send, in offers.cpp.

  class offer;
  // One that the peer has been told of. Its sender may have left.
  struct open_offer {
    enum class withdrawal : std::uint8_t { none, due, sent };

    std::uint32_t number;
    offer *sender;
    withdrawal withdrawn = withdrawal::none;
  };

  static task<void> send_by_rendezvous(std::shared_ptr<channel_core> self, pieces message,
                                       std::size_t length);
  task<void> take_place(offer &place);
  task<void> await_answer(offer &place);
  bool post_offer(channel_wait &place);
  void withdraw(offer &place);
  void post_withdrawals();
  void accept_answer(wire::answer given);
  void settle(channel_wait &place, std::optional<error> const &why = std::nullopt);
  void refuse_offers();

  // Large messages that we read, in reading.cpp.

  // It goes to the first receiver's memory, or else to a buffer of ours, and then that receiver may leave.
  struct rendezvous_read {
    arrivals::iterator of;
    pooled buffer;
    std::optional<local_mr> registration;
    channel_wait *receiver = nullptr;
    std::errc receiver_cancelled{};
    bool is_withdrawn = false;
    background reading{};
  };

  void start_read(arrivals::iterator offered, channel_wait *receive);
  background read_offer(local_slice into);
  void finish_read(bool is_filled);
  void read_ahead();
  void accept_withdrawal(std::uint64_t number);

  // What the peer sends, in arrival.cpp.

  background receive_frames(std::shared_ptr<channel_core> self);
  // These give a receiver that they have served, and that may be resumed now.
  inline channel_wait *accept_messages(pooled &buffer, std::span<std::byte const> content,
                                       std::uint32_t records);
  inline channel_wait *accept_frame(message &frame);
  inline channel_wait *accept(message &frame);
  // Whether the CQ holds a frame for us: any, or a notice of that kind.
  bool is_coming(std::optional<wire::kind> notice);
  void accept_hello(wire::body body);
  void accept_control(wire::header header, wire::body body);
  void accept_part(wire::kind what, std::span<std::byte const> body);
  arrival &keep_unread(delivery arrived, std::uint32_t credits);

  // Handing messages over, in receiving.cpp.

  static task<void> receive_on_owner(std::shared_ptr<channel_core> self, channel_wait &outer);
  inline bool receive_here(channel_wait &receive, std::coroutine_handle<> caller, fiber *chain);
  void serve_receivers();
  inline bool serve(channel_wait &receive);
  [[noreturn]] static void refuse_too_long(std::size_t size, channel_wait const &receive);
  static bool fits(std::size_t size, channel_wait const &receive) {
    return receive.wants != purpose::receive_into || size <= receive.bytes.length();
  }
  // Device memory is filled later, from a buffer.
  static bool takes_buffer(channel_wait const &receive) {
    return receive.wants != purpose::receive_into || !receive.bytes.is_host_memory();
  }
  // Takes all of it, or its first message.
  inline void hand_over(channel_wait &receive, delivery &from);
  void drop(arrivals::iterator spent);

  std::shared_ptr<qp> qp_;
  std::shared_ptr<qp::impl> const pair_;
  cq::impl &cq_;
  channel_options limits_;
  channel_options own_limits_;  // The peer's hello may come before ours has left.
  std::size_t frame_size_ = 0;  // of the longest message in one frame
  credit_counter credits_;

  std::uint32_t slots_ = 1;  // No more than the QP can post, so that a send which has ended waits for none.
  std::uint32_t free_slots_ = 1;
  std::size_t longest_short_;
  next_frame *idle_ = nullptr;
  pooled open_;  // It has its slot and its credit.
  std::uint64_t sent_at_opening_ = 0;

  list<channel_wait> receivers_;
  list<channel_wait> watchers_;  // of opening and closing, which each run() wakes

  std::uint64_t taken_ = 0;  // messages
  std::uint64_t taken_by_peer_ = 0;

  bool is_greeted_ = false;
  bool is_closing_ = false;
  bool has_said_closing_ = false;
  bool is_peer_closing_ = false;
  bool has_sent_end_ = false;
  std::optional<bool> has_end_arrived_;  // once its send has ended
  bool has_lost_message_ = false;
  bool has_peer_ended_ = false;
  bool is_stopped_ = false;  // by close() or the destructor
  bool is_retired_ = false;
  std::optional<error> failure_;

  arrivals unread_;
  arrivals spare_arrivals_;
  // The parts of a message that have come so far.
  struct {
    pooled buffer;
    std::size_t size = 0;
    std::uint32_t frames = 0;
  } parts_;

  std::uint32_t offers_made_ = 0;
  std::vector<open_offer> open_offers_;
  std::uint32_t offers_heard_ = 0;
  std::vector<std::uint8_t> answers_;  // encoded, and yet to be sent
  std::optional<rendezvous_read> read_;
};

inline channel_core &channel_wait::core() const { return static_cast<channel_core &>(*head); }

[[gnu::always_inline]] inline void channel_core::hand_over(channel_wait &receive, delivery &from) {
  if (takes_buffer(receive) && (from.records == 0 || receive.wants == purpose::receive_many)) {
    taken_ += from.count();
    receive.taken.emplace(std::move(from.buffer), from.bytes, std::exchange(from.records, 0));
    return;
  }
  auto const next = from.front();
  auto own = takes_buffer(receive) ? borrow(pair_->domain(), next.size()) : pooled();
  auto const into = (own ? own.slice() : receive.bytes).bytes().first(next.size());
  std::ranges::copy(next, into.data());
  receive.taken.emplace(std::move(own), into);
  ++taken_;
  from.bytes = {next.end(), from.bytes.end()};
  from.records -= from.records != 0 ? 1 : 0;
}

}  // namespace verbena::detail
