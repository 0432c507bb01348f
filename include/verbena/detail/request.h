#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <span>

#include <verbena/detail/buffer.h>
#include <verbena/detail/triggers.h>

namespace verbena::detail {

class completion_queue;
class queue_tail;

// An ibv_wr_opcode, or a receive. Those before `read` take their bytes from here, and so may go inline.
enum class verb : std::uint8_t {
  write = IBV_WR_RDMA_WRITE,
  write_with_imm = IBV_WR_RDMA_WRITE_WITH_IMM,
  send = IBV_WR_SEND,
  send_with_imm = IBV_WR_SEND_WITH_IMM,
  read = IBV_WR_RDMA_READ,
  compare_and_swap = IBV_WR_ATOMIC_CMP_AND_SWP,
  fetch_and_add = IBV_WR_ATOMIC_FETCH_AND_ADD,
  invalidate = IBV_WR_LOCAL_INV,
  bind = IBV_WR_BIND_MW,
  configure = IBV_WR_DRIVER1,  // an indirect key
  receive = 0xff,
};

constexpr bool is_send(verb what) { return what == verb::send || what == verb::send_with_imm; }
constexpr bool is_atomic(verb what) { return what == verb::compare_and_swap || what == verb::fetch_and_add; }
constexpr bool is_one_sided(verb what) { return what <= verb::fetch_and_add && !is_send(what); }
constexpr bool needs_receive(verb what) { return what > verb::write && what < verb::read; }
constexpr std::size_t atomic_size = 8;

// The very work request that the device is given, and its address is the wr_id. A receive is the ibv_recv_wr
// that it begins with. Only what its opcode needs is ever set.
struct request : ibv_send_wr {
  // How it ended: with a completion of that `error`, flushed, never posted, or refused with that errno.
  enum class outcome : std::uint8_t { ok, failed, flushed, unposted, unconnected, refused };
  // If a `piece` or `vital` one is refused, the QP fails. If a `raw` one is, those behind it are not posted.
  enum class role : std::uint8_t { plain, piece, raw, custom, vital };

  request(queue_tail &on, verb kind) : queue(&on), what(kind), keeps_completion(kind == verb::receive) {
    if (kind != verb::receive) opcode = static_cast<ibv_wr_opcode>(kind);
  }
  // Until it is queued, a request is only a description.
  request(request const &other) noexcept;

  // mlx5 would take an entry of no bytes for 2 GiB, and irdma reads the first even when there is none.
  void aim_at(local_slice const &buffer) {
    set_entry(buffer);
    sg_list = &entry;
    num_sge = length != 0 ? 1 : 0;
  }
  void set_entry(local_slice const &buffer) {
    length = buffer.length();
    entry = {reinterpret_cast<std::uintptr_t>(buffer.addr()), static_cast<std::uint32_t>(length),
             buffer.lkey()};
  }
  local_slice slice() const { return {reinterpret_cast<void *>(entry.addr), length, entry.lkey}; }
  request &following() const { return *static_cast<request *>(next); }
  bool posts_itself() const { return plays >= role::custom; }

  // In place of a coroutine, has `Function(request &)` called when it has ended.
  template <auto Function>
  void call_at_end() {
    callback = {[](own_frame *frame) { Function(*frame->self); }, this};
    caller = &callback;
  }

  // Like a coroutine's frame under the Itanium ABI, it begins with what resuming it calls. So the completer
  // need not ask whose request it is.
  struct own_frame {
    void (*resume)(own_frame *);
    request *self;
  };

  bool ends_like(request const &other) const {
    return queue == other.queue && caller == &callback && callback.resume == other.callback.resume;
  }
  void resume_caller() const { std::coroutine_handle<>::from_address(caller).resume(); }

  ibv_sge entry;
  std::uint64_t length;
  queue_tail *queue;
  request *previous;
  std::uint64_t number;
  void *caller;  // the frame to resume when it has ended
  own_frame callback;
  // For a custom or vital one: posts one signalled request with its wr_id, or gives an errno or one of these.
  int (*post_itself)(request &, ibv_qp *);
  static constexpr int not_yet = -1;
  static constexpr int as_usual = -2;
  ibv_wc completion;  // if it keeps that, or has failed
  union {
    void *context;  // for post_itself
    clock::rep grace_ends;
    int refusal;
    completion_queue *completed_on;  // for an SRQ's
  };

  // These share a word, so that one store sets them all.
  enum class stage : std::uint8_t { idle, over, queued, detoured };
  alignas(8) verb what;
  outcome status = outcome::ok;
  bool keeps_completion;
  role plays = role::plain;
  std::uint8_t cancelled = 0;  // a std::errc
  // The rest is an awaited one's.
  stage now = stage::idle;
  form given = form::registered;
  bool is_unusual = false;  // It may pass the end of its remote region, or is a receive for any QP of an SRQ.
};

// Requests in order, linked as a device wants them. The first one's `previous` means nothing. Nor does the
// last one's `next`, unless it has been terminated.
class request_list {
 public:
  bool empty() const { return first_ == nullptr; }
  bool begins_with(request const &asked) const { return first_ == &asked; }
  request &front() const { return *first_; }
  request &back() const { return *last_; }

  // Adds requests that are linked already, and tells whether it was empty.
  template <bool IsSeldomBehind = false>
  VERBENA_DETAIL_INLINE bool push_back(request &first, request &last) {
    bool const was_empty = empty();
    if (IsSeldomBehind ? VERBENA_DETAIL_LIKELY(was_empty) : was_empty) {
      first_ = &first;
    } else {
      first.previous = last_;
      last_->next = &first;
    }
    last_ = &last;
    return was_empty;
  }
  void push_terminated(request &first, request &last) {
    last.next = nullptr;
    push_back(first, last);
  }

  // Drops its requests up to and including `last`, and gives the first of them.
  request &pop_through(request &last) {
    return *std::exchange(first_, &last != last_ ? &last.following() : nullptr);
  }
  // The same for a terminated list.
  request &pop_terminated(request &last) { return *std::exchange(first_, static_cast<request *>(last.next)); }
  void clear() { first_ = nullptr; }

  void remove(request &member) {
    if (&member == first_) return static_cast<void>(pop_through(member));
    member.previous->next = &member != last_ ? member.next : nullptr;
    (&member != last_ ? member.following().previous : last_) = member.previous;
  }

  // `visit` may remove the one that it is given.
  template <class Visit>
  void for_each(Visit visit) const {
    for (auto *each = first_; each != nullptr;)
      visit(*std::exchange(each, each != last_ ? &each->following() : nullptr));
  }

 private:
  request *first_ = nullptr;
  [[maybe_unused]] char apart_;  // Side by side, g++ packs the two into a vector register, which costs more.
  request *last_ = nullptr;
};

// What an await needs of a CQ, and of a work queue, to join that queue without a call.

class cq_head {
 public:
  // Receives go first, so that the reply to a send finds one.
  inline void mark_dirty(queue_tail &queue, bool has_receives);
  VERBENA_DETAIL_INLINE bool is_quiet() const { return ended.empty() && first_dirty_ == nullptr; }

  std::atomic<void const *> owner = this;  // its loop, or something that is no loop
  request_list ended;                      // terminated

 protected:
  // The queues that have something to post.
  queue_tail *first_dirty_ = nullptr;
  [[maybe_unused]] char apart_;
  queue_tail *last_dirty_ = nullptr;
};

class queue_tail {
 public:
  // Tells whether the request begins a chain.
  VERBENA_DETAIL_INLINE bool append(request &added) {
    added.wr_id = reinterpret_cast<std::uintptr_t>(&added);
    ++queued_;
    std::atomic_signal_fence(std::memory_order_acq_rel);  // Adding in memory and loading again is shorter.
    added.number = queued_;
    return pending_.push_back(added, added);
  }
  // For a request that may wait for the peer's receive: those before it must be able to end without it.
  VERBENA_DETAIL_INLINE void signal_pending() {
    if (!pending_.empty()) pending_.back().send_flags |= IBV_SEND_SIGNALED;
  }
  // For a request that begins a chain, from a task on the owner of a quiet CQ. Tells whether the task must
  // suspend.
  bool post_alone(request &only);

  cq_head *head;
  // What a request may carry without further thought. Both are 0 while none may.
  std::uint64_t longest_inline = 0;
  std::uint64_t longest_plain = 0;
  std::uint64_t bytes_queued = 0;
  bool has_atomics = false;
  queue_tail *next_dirty = this;  // itself while its CQ does not list it
  bool is_dirty() const { return next_dirty != this; }

 protected:
  explicit queue_tail(cq_head *of) : head(of) {}
  ~queue_tail() = default;

  request_list pending_;
  std::uint64_t queued_ = 0;
};

VERBENA_DETAIL_INLINE inline void cq_head::mark_dirty(queue_tail &queue, bool has_receives) {
  if (queue.is_dirty()) [[unlikely]]
    return;
  if (first_dirty_ == nullptr || has_receives) {
    if (first_dirty_ == nullptr) last_dirty_ = &queue;
    queue.next_dirty = std::exchange(first_dirty_, &queue);
  } else {
    queue.next_dirty = nullptr;
    std::exchange(last_dirty_, &queue)->next_dirty = &queue;
  }
}

}  // namespace verbena::detail
