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
  void complete(operation &named, ibv_wc const &completion, completion_queue &from) override;
  void flush() override;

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
  bool start_with_care(operation &started, std::coroutine_handle<> caller, fiber *chain);
  void prepare(operation &started);
  void enqueue(operation &started) override;
  void enqueue_buffered(operation &started);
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
  bool is_diverted_;  // by an SRQ, the mailbox or a hold
};

}  // namespace verbena::detail
