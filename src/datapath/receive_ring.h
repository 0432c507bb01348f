#pragma once

#include <verbena/message.h>
#include <verbena/pd.h>

#include <list>

#include "datapath/work_queue.h"

namespace verbena::detail {

// Takes all of one QP's messages as they arrive, on that QP's owner, so that none is unread in a ring.
class receive_sink {
 public:
  // It may keep the buffer. The header is the immediate of a send, or null.
  virtual void accept(pooled &buffer, std::size_t size, std::uint32_t const *header) = 0;
  // No more will come.
  virtual void note_drained() = 0;

  void accept(pooled &buffer, ibv_wc const &report) {
    bool const has_header = report.opcode == IBV_WC_RECV && (report.wc_flags & IBV_WC_WITH_IMM) != 0;
    accept(buffer, report.byte_len, has_header ? &report.imm_data : nullptr);
  }

 protected:
  ~receive_sink() = default;
};

// Receives through buffers of the library's own, for a QP or an SRQ. A caller only queues for the next
// message, so it can leave at any time, and the message goes to the one behind it. Its user does the locking.
class receive_ring {
 public:
  struct from_sender : link {};
  struct in_ring : link {};
  class wait;

  // What one QP of an SRQ has sent, and who waits for that alone.
  struct sender_queue {
    list<from_sender> unread;
    list<waiter> waiting;
  };

  // Posted, holding an unread message, or spare.
  struct buffer final : request, from_sender, in_ring {
    buffer(work_queue &on, receive_ring &of) : request(on, verb::receive), ring(of) {}

    receive_ring &ring;
    message content;
    std::weak_ptr<qp> sender;
  };

  class wait : public waiter, public in_ring {
   public:
    std::optional<error> take_failure() {
      end_wait();
      return std::move(failure);
    }
    message await_resume() {
      throw_if(take_failure());
      return std::move(*taken);
    }

    sender_queue *from = nullptr;  // or from any
    std::size_t wanted = 0;        // A buffer that is posted for it is at least that large.
    std::optional<message> taken;
    std::optional<error> failure;
  };

  virtual ~receive_ring() = default;

  static message_fields &fields_of(message &whole) { return whole; }
  static message_fields const &fields_of(message const &whole) { return whole; }

  // Keeps this many buffers posted or unread, even when nobody waits.
  void keep_ahead(std::uint32_t buffers) { ahead_ = std::max(ahead_, buffers); }
  bool is_ahead() const { return ahead_ != 0; }
  bool has_posted() const { return posted_count_ != 0; }
  // Gives what kept it from posting all that it should.
  std::optional<error> refill();

  // Gives the wait the oldest unread message, if there is one.
  bool take(wait &taker);
  void expect(wait &taker);
  // Tells whether it was still waiting.
  bool withdraw(wait &leaver);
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
  // A message has left the ring, for the program or for good.
  virtual void note_leaving(message & /*leaving*/, bool /*is_dropped*/) {}

  // Keeps a short message from holding a buffer that was posted for somebody's long one.
  void shrink_to_fit(buffer &filled);
  // For a buffer whose request has ended.
  void arrive(buffer &ended, sender_queue *from, bool is_filled);

  // The same for a sink. What that leaves of the buffer is posted again.
  void pass_on(buffer &filled, receive_sink &sink) {
    --posted_count_;
    spare_.push_front(filled);
    sink.accept(filled.content.buffer_, filled.completion);
  }

  list<waiter> woken_;  // for the user to resume
  std::size_t const message_size_;
  // Sinks have no wait to post for, and must not starve behind what others leave unread.
  bool has_sinks_ = false;

 private:
  static void end_buffer(request &ended) {
    static_cast<buffer &>(ended).ring.on_end(static_cast<buffer &>(ended));
  }
  buffer &spare_buffer();
  void hand_out(buffer &filled, wait *taker);
  void file(buffer &filled, sender_queue *from, bool is_oldest);
  void wake(wait &ended);

  work_queue &queue_;
  std::shared_ptr<pd> domain_;
  std::list<buffer> buffers_;
  list<in_ring> spare_;
  list<in_ring> unread_;
  list<in_ring> waits_;
  list<waiter> waiting_for_any_;
  std::uint32_t posted_count_ = 0;
  std::uint32_t unread_count_ = 0;
  std::uint32_t wait_count_ = 0;
  std::uint32_t ahead_ = 0;
};

}  // namespace verbena::detail
