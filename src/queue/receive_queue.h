#pragma once

#include "queue/mailbox.h"
#include "queue/work_queue.h"

namespace verbena::detail {

class shared_queue;

// A QP's receiving side. Receives are posted on the caller's memory until the first that asks for a buffer
// of the library's; from then on all go through the mailbox, which keeps them in order. With an SRQ, it only
// sees the QP's share of that SRQ to its end.
class receive_queue final : public work_queue {
 public:
  receive_queue(queue_pair &owner, completion_queue &completions, shared_queue *shared,
                ibv_qp_cap const &granted, open_port const &port);

  bool start(operation &started, std::coroutine_handle<> caller, fiber *chain) override;
  bool launch(operation &started, reactor &home) override;
  std::size_t complete(std::span<ibv_wc const> completions, completion_queue &from) override;
  void flush() override;

  // For a plain slice of the library's own, from a caller that has the right.
  void line_up(own_request &request) { wait_in_line(request); }
  // The same, and posts it with those before it.
  void post_now(own_request &request);

  // From now on, every receive goes through the library's buffers.
  void open_mailbox();

  // From any thread. Once it is buffered, it stays so.
  bool is_buffered() const { return shared_ != nullptr || buffered_; }
  std::uint32_t entries() const { return entries_; }

  // Nothing that is enqueued between these two is posted. They nest.
  void hold();
  void release();

  void post_raw(ibv_recv_wr const *next, ibv_recv_wr *&bad);

 private:
  std::size_t complete_at_home(std::span<ibv_wc const> completions, reactor &home);
  void prepare(operation &started);
  void enqueue(operation &started) override;
  void enqueue_buffered(operation &started);
  void post_line();
  void refuse(refusal outcome) override;

  list<operation> *expected() override { return mailbox_ ? &mailbox_->expecting() : nullptr; }
  void stop_expecting() override { mailbox_->note_departure(); }
  bool wind_up() override;

  shared_queue *shared_;
  std::uint32_t entries_;
  std::uint32_t depth_;
  std::unique_ptr<mailbox> mailbox_;
  std::atomic<bool> buffered_ = false;  // a hint for other threads, which saves them staging
  bool left_shared_ = false;
  std::uint32_t holds_ = 0;
};

}  // namespace verbena::detail
