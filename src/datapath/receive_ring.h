#pragma once

#include <verbena/detail/message_wait.h>
#include <verbena/pd.h>

#include <list>

#include "datapath/work_queue.h"

namespace verbena::detail {

struct from_sender : link {};

// What one QP of an SRQ has sent, and who waits for that alone.
struct sender_queue {
  list<from_sender> unread;
  list<waiter> waiting;
};

// Receives through buffers of the library's own, for a QP or an SRQ. A caller only queues for the next
// message, so it can leave at any time, and the message goes to the one behind it. Its user does the locking.
class receive_ring {
 public:
  // Posted, holding an unread message, or spare.
  struct buffer final : request, from_sender, in_ring {
    buffer(work_queue &on, receive_ring &of) : request(on, verb::receive), ring(of) {}

    receive_ring &ring;
    pooled memory;
    std::weak_ptr<qp> sender;
  };
  using wait = message_wait;

  virtual ~receive_ring() = default;

  static message_fields &fields_of(message &whole) { return whole; }
  static message_fields const &fields_of(message const &whole) { return whole; }

  // Keeps this many buffers posted or unread, even when nobody waits.
  void keep_ahead(std::uint32_t buffers) { ahead_ = std::max(ahead_, buffers); }
  bool is_ahead() const { return ahead_ != 0; }
  bool has_posted() const { return posted_count_ != 0; }
  // One more is posted for the first who waits, so that its message leaves nothing to post before the reply.
  bool wants_more() const {
    return posted_count_ < wait_count_ || posted_count_ + unread_count_ < ahead_ + (waits_.empty() ? 0 : 1);
  }
  // Gives what kept it from posting all that it should.
  std::optional<error> refill();

  // Gives the wait the oldest unread message, if there is one.
  bool take(wait &taker);
  void expect(wait &taker);
  // Tells whether it was still waiting.
  inline bool withdraw(wait &leaver);
  void put_back(message returned, sender_queue *from);
  // With no sender, those who take from any.
  void fail_waits(sender_queue *from, error const &cause, bool only_with_buffers = false);
  void drop_unread(sender_queue *from);

 protected:
  receive_ring(work_queue &queue, std::shared_ptr<pd> domain, std::size_t message_size);

  // Tells whether there was room for it.
  virtual bool post(buffer &next) = 0;
  virtual void on_end(buffer &ended) = 0;
  virtual bool may_refill() const = 0;
  // Its message is leaving the ring: for the program, or with no `taken` for good.
  virtual void note_leaving(buffer & /*filled*/, message * /*taken*/) {}

  std::uint32_t wait_count() const { return wait_count_; }
  bool is_filled_buffer(request const &ended) const {
    return ended.status == request::outcome::ok && !buffers_.empty() && ended.ends_like(buffers_.front());
  }
  // Keeps a short message from holding a buffer that was posted for somebody's long one.
  void shrink_to_fit(buffer &filled);
  // For a buffer whose request has ended. Gives the wait that it has served, for the user to resume.
  inline wait *arrive(buffer &ended, sender_queue *from);

  list<waiter> woken_;  // for the user to resume
  std::size_t const message_size_;

 private:
  static void end_buffer(request &ended) {
    static_cast<buffer &>(ended).ring.on_end(static_cast<buffer &>(ended));
  }
  buffer &spare_buffer();
  inline void hand_out(buffer &filled, wait &taker);
  inline wait *file(buffer &filled, sender_queue *from, bool is_oldest);
  bool has_unread(sender_queue *from) const {
    return from != nullptr ? !from->unread.empty() : !unread_.empty();
  }
  buffer &take_out(sender_queue *from);
  void discard(buffer &spent);
  void wake(wait &ended);

  work_queue &queue_;
  std::shared_ptr<pd> domain_;
  std::list<buffer> buffers_;
  std::uint8_t const invalidation_flags_;
  list<in_ring> spare_;
  list<in_ring> unread_;
  list<in_ring> waits_;
  list<waiter> waiting_for_any_;
  std::uint32_t posted_count_ = 0;
  std::uint32_t unread_count_ = 0;
  std::uint32_t wait_count_ = 0;
  std::uint32_t ahead_ = 0;
};

inline receive_ring::wait *receive_ring::arrive(buffer &ended, sender_queue *from) {
  --posted_count_;
  if (ended.status == request::outcome::ok) [[likely]]
    return file(ended, from, false);
  discard(ended);
  return nullptr;
}

inline receive_ring::wait *receive_ring::file(buffer &filled, sender_queue *from, bool is_oldest) {
  if (auto &takers = from != nullptr && !from->waiting.empty() ? from->waiting : waiting_for_any_;
      !takers.empty()) [[likely]] {
    auto &first = static_cast<wait &>(takers.front());
    withdraw(first);
    hand_out(filled, first);
    return &first;
  }
  ++unread_count_;
  is_oldest ? unread_.push_front(filled) : unread_.push_back(filled);
  if (from != nullptr) is_oldest ? from->unread.push_front(filled) : from->unread.push_back(filled);
  return nullptr;
}

inline void receive_ring::hand_out(buffer &filled, wait &taker) {
  auto &flags = filled.completion.wc_flags;
  if ((flags & invalidation_flags_) != 0) [[unlikely]]
    flags |= IBV_WC_WITH_INV;
  taker.taken.emplace(filled.memory, filled.completion);
  note_leaving(filled, &*taker.taken);
  spare_.push_front(filled);
}

inline bool receive_ring::withdraw(wait &leaver) {
  if (!leaver.in_ring::is_linked()) return false;
  leaver.in_ring::unlink();
  leaver.waiter::unlink();
  --wait_count_;
  return true;
}

}  // namespace verbena::detail
