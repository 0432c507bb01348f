#pragma once

#include <verbena/qp.h>
#include <verbena/srq.h>

#include <unordered_map>

#include "datapath/receive_ring.h"
#include "queue/cq_impl.h"

namespace verbena {

// Its receives complete into the CQs of many loops, so it has a lock of its own, and any thread may wait on
// it.
class srq::impl final : detail::receive_ring, public std::enable_shared_from_this<srq::impl> {
 public:
  class waiting;

  impl(std::shared_ptr<pd> parent, srq_options const &options);
  ~impl() override;

  ibv_srq *handle() const { return handle_.get(); }
  std::uint32_t depth() const { return granted_.max_wr; }

  // A QP counts from its creation until it can take no more receives. Joining reserves the SRQ's depth in its
  // CQ, or throws.
  void join(qp::impl &member);
  void leave(qp::impl &member);
  // The QP was closed at this end. Its messages stay only if somebody takes from any.
  void forget(qp::impl &member);
  std::size_t message_size() const { return message_size_; }
  queue_stats stats_of(qp::impl const &member);
  // Fails those who still wait.
  void close();

  void post_raw(ibv_recv_wr const *next, ibv_recv_wr *&bad);
  void put_back(message returned, qp::impl *sender);
  // The program has let go of a message's buffer.
  void note_release(std::size_t bytes) noexcept;

  std::shared_ptr<pd> const domain;
  detail::process_mark const mark;

 private:
  // Holds the mutex, and afterwards resumes the callers that have no loop: through a CQ, or here.
  class guard;

  bool post(buffer &next) override { return post_request(next); }
  bool may_refill() const override { return !is_closed_ && held_ < held_limit_ && posted_ != depth(); }
  void note_leaving(buffer &filled, message *taken) override;
  bool post_request(detail::request &receive);
  qp::impl *note_completion(detail::request &receive);
  void on_end(buffer &ended) override;
  static void on_raw_end(detail::request &ended);

  ibv_srq_attr const granted_;
  std::size_t const held_limit_;
  std::mutex mutex_;
  std::size_t held_ = 0;  // bytes of buffers that are unread, or with the program
  std::uint32_t posted_ = 0;
  bool is_closed_ = false;
  bool serves_any_ = false;
  detail::list<detail::link> raw_;
  std::unordered_map<std::uint32_t, qp::impl *> members_;
  detail::native<ibv_srq, ibv_destroy_srq> handle_;
  detail::work_queue queue_;
};

// A wait for the next message: from one QP, or from any.
class [[nodiscard]] srq::impl::waiting final : public detail::awaiter<waiting>, public detail::message_wait {
 public:
  // One `through` a QP that takes from any fails once no QP is left that could fill it.
  waiting(std::shared_ptr<impl> on, qp::impl *through, bool only_that_qp, std::size_t size);
  waiting(waiting &&) noexcept = default;
  ~waiting();

  bool suspend(std::coroutine_handle<> caller, detail::fiber *chain);

 private:
  friend impl;
  void cancel(std::errc reason) override;

  std::shared_ptr<impl> srq_;
  qp::impl *through_;
};

}  // namespace verbena
