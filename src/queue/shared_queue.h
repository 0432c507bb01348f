#pragma once

#include <verbena/srq.h>

#include <mutex>
#include <unordered_map>

#include "queue/mailbox.h"
#include "verbs/native.h"

namespace verbena::detail {

class queue_pair;

// The inside of an srq. Its receives complete into the CQs of many loops, so it has a lock of its own, and
// each operation keeps it alive.
class shared_queue final : public operation_queue, public std::enable_shared_from_this<shared_queue> {
 public:
  shared_queue(std::shared_ptr<pd> domain, srq_options const &options);
  ~shared_queue() override;

  std::shared_ptr<pd> const &domain() const { return domain_; }
  ibv_srq *handle() const { return handle_.get(); }
  std::uint32_t depth() const { return granted_.max_wr; }
  bool is_inherited() const { return handle_.get_deleter().mark.is_inherited(); }

  // A QP counts from its creation until it can take no more receives.
  void join(queue_pair &member);
  void leave(queue_pair &member);
  // Fails those who still wait.
  void close();

  bool start(operation &started, std::coroutine_handle<> caller, fiber *chain) override;
  bool launch(operation &started, reactor & /*home*/) override { return receive(started, nullptr); }
  // A receive that was awaited through a QP fails once no QP is left that could fill it.
  bool start_for(queue_pair &through, operation &started);
  void cancel(operation &cancelled, std::errc reason) override;
  void reclaim(operation &dropped) override;
  std::size_t complete(std::span<ibv_wc const> completions, completion_queue &from) override;
  void resume(operation &ended) override;

  void post_raw(ibv_recv_wr const *next, ibv_recv_wr *&bad);

 private:
  // Holds the mutex, and afterwards resumes the callers that have no loop: through `through`, or here.
  class guard;

  bool receive(operation &started, queue_pair *through);
  bool post(operation &posted);
  bool withdraw(operation &cancelled);

  std::shared_ptr<pd> domain_;
  ibv_srq_attr granted_;
  std::mutex mutex_;
  mailbox mailbox_;
  list<operation> posted_;
  std::uint32_t posted_count_ = 0;
  list<operation> homeless_;
  std::unordered_map<std::uint32_t, queue_pair *> members_;
  native<ibv_srq, ibv_destroy_srq> handle_;  // Last, so that it goes before the buffers.
};

}  // namespace verbena::detail
