#pragma once

#include <verbena/detail/request.h>
#include <verbena/qp_stats.h>

#include <string>

namespace verbena::detail {

enum class side : std::uint8_t { receives, sends };

constexpr std::size_t index(side which) { return static_cast<std::size_t>(which); }

// What a work queue needs of its QP, whose two sides may have two owners.
class connection {
 public:
  virtual bool can_send() const = 0;
  virtual bool has_failed() const = 0;
  virtual std::uint32_t number() const = 0;
  virtual std::optional<error> failure() const = 0;
  // Both ends, for an error's text.
  virtual std::string describe() const = 0;
  virtual ibv_qp_cap const &capacities() const = 0;

  // Forces the QP to error, and stops both sides.
  virtual void fail(error const &cause) = 0;
  // A flush has come, so something has failed the QP.
  virtual void note_flush() = 0;
  // Fails it where no flush can be counted on: once both sides have stopped, it is destroyed.
  virtual void abort(error const &cause) = 0;
  virtual bool is_destroyed() const = 0;
  // Whether the device may still take receives from an SRQ for it.
  virtual bool may_use_srq() const = 0;
  // Some devices never flush a request, or never say that a QP has left its SRQ.
  virtual clock::duration longest_drain(side which) const = 0;
  virtual void give_up_draining(side which) = 0;
  // After the callers of that side's last requests have resumed.
  virtual void note_drained(side which) = 0;

 protected:
  ~connection() = default;
};

struct borrower : link {};
struct watched : link {};

// A fence delays only the device. So from that number on, no fenced request is posted until the CPU has
// copied a staged read to its caller's memory.
struct fence_hold : link {
  std::uint64_t from;
};

// One side of a QP, or an SRQ. Its requests are numbered as they come, and end in that order:
//
//   … ended ─── retired_ ─── posted_ ─── pending_ ─── queued_
//
// A request's state is where its number lies. One that is withdrawn leaves a gap, which counts as a slot
// until those behind it retire. All of this needs the CQ's owner, or for an SRQ its lock. The hot functions
// are in completion_queue.h.
class work_queue final : public queue_tail, public borrower, public watched {
 public:
  struct shape {
    std::uint32_t depth;
    std::uint64_t longest;  // message
    std::uint64_t inline_size = 0;
    std::chrono::milliseconds grace{};
    bool is_datagram = false;
  };

  // Reserves its least share of the CQ, or throws.
  work_queue(connection &of, ibv_qp *handle, completion_queue &completions, side kind, shape const &sizes);
  explicit work_queue(ibv_srq *handle);
  ~work_queue();

  // For any request, to be posted at the end of the round.
  void enqueue(request &added);
  // The same for plain requests that are linked, have their ids and hold that many bytes.
  void enqueue(std::span<request> chain, std::uint64_t bytes);
  // The same for a caller that will post_now(). Tells whether the request begins a chain.
  bool admit(request &added) {
    added.status = request::outcome::ok;
    added.cancelled = 0;
    if (which == side::sends) bytes_queued += added.length;
    if (added.posts_itself()) window_ = 0;
    return append(added);
  }
  // The one poster: gives the device what is pending, as far as there are slots and credits.
  // It is for the CQ, at the end of a round.
  inline void post();
  // The same at any other time, with one more request if that is given.
  inline void post_now(request *added = nullptr);
  // For an SRQ, whose receives complete in any order. Gives an errno.
  int post_shared(request &receive);
  inline void complete(request &named, ibv_wc const &report, completion_queue &from);

  // For the next `count` requests.
  void hold_fences(fence_hold &held, std::size_t count);
  void release(fence_hold &held);

  // How many more could be posted now.
  std::uint32_t free_slots();
  bool is_idle() const { return posted_.empty() && pending_.empty(); }
  bool is_pending(request const &queued) const {
    return !pending_.empty() && queued.number >= pending_.front().number;
  }
  bool has_ended(request const &queued) const {
    return queued.status != request::outcome::ok || queued.number <= retired_;
  }
  request_list const &posted() const { return posted_; }
  request_list const &pending() const { return pending_; }
  // Raises its share of the CQ towards that many, growing the CQ if it may. Gives the share.
  std::uint32_t reserve(std::uint32_t wanted);
  // Has the next post ask for its credits anew.
  void close_window();
  queue_stats stats() const;
  // For a request that ends before it is queued.
  void count_refusal() {
    ++failures_;
    ++refusals_;
  }
  // How often only a part of what was pending has been posted.
  std::uint64_t splits() const { return splits_; }

  // Ending early, in drain.cpp.

  // A pending request ends now. A posted one has its grace to complete, and then fails the QP.
  void cancel(request &queued, std::errc reason, bool may_fail_qp = true);
  // Takes a pending request out, and tells nobody.
  void withdraw(request &queued, std::errc reason);
  // For a frame that is being destroyed: cancels it, and blocks until the device has let go.
  void reclaim(request &dropped);
  // The QP has failed. Whatever is queued ends, and then it is drained and takes no more.
  void stop();
  bool is_stopped() const { return is_stopped_; }
  bool is_drained() const { return is_drained_; }
  // Tells whether any deadline is left.
  bool check_deadlines(clock::time_point now);
  // The error of a request that has ended badly, in explain.cpp.
  error explain(request const &ended) const;

  side const which;
  shape const limits;
  // A channel's. A send that is refused then fails the QP, so that none behind it arrives.
  bool is_stream = false;
  connection &qp() const { return *connection_; }
  completion_queue &completions() const { return *cq_; }

 private:
  friend queue_tail;

  template <bool IsShared = false>
  inline int ring_doorbell(request &first, request &last);
  inline void post_all(request &first, request &last);
  inline void retire(request &last, ibv_wc const &report, completion_queue &from);
  void mark_posted(request &last) { posted_.push_terminated(pending_.pop_through(last), last); }
  bool is_held(request const &next) const;
  void post_what_fits();
  bool post_some(std::uint64_t through);
  void post_after_refusal(int number);
  void refuse(request &last, int number);
  void borrow_for(std::uint64_t wanted);
  void complete_slowly(request &named, ibv_wc const &report, completion_queue &from);
  void end_badly(request_list &from, request::outcome how);
  void count_failure(request const &failed);
  void drain();

  std::uint64_t retired_ = 0;
  std::uint64_t window_ = 0;  // one more than its credits while all that is pending can be posted, or 0
  request_list posted_;       // terminated
  ibv_qp *qp_ = nullptr;
  ibv_srq *srq_ = nullptr;
  completion_queue *cq_ = nullptr;
  connection *connection_ = nullptr;
  ibv_send_wr *refused_ = nullptr;
  std::uint32_t share_ = 0;
  std::uint32_t borrowed_ = 0;
  list<fence_hold> holds_;

  std::uint64_t bytes_arrived_ = 0;
  std::uint64_t failures_ = 0;
  std::uint64_t refusals_ = 0;
  std::uint64_t waits_ = 0;
  std::uint64_t splits_ = 0;
  std::uint64_t last_counted_wait_ = 0;

  bool is_stopped_ = false;
  bool is_drained_ = false;
  clock::time_point drain_ends_;
};

inline work_queue &queue_of(request const &queued) { return static_cast<work_queue &>(*queued.queue); }

// It frees itself. An empty write needs no key, and leaves no trace at the peer.
request &new_unawaited(work_queue &on, verb kind = verb::write, local_slice const &bytes = {});

}  // namespace verbena::detail
