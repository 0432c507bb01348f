#pragma once

#include "queue/work_queue.h"

namespace verbena::detail {

// What became ready in one turn goes out as one chain. Only its last request is signalled, and that
// completion retires those before it.
class send_queue final : public work_queue {
 public:
  send_queue(queue_pair &owner, completion_queue &completions, ibv_qp_cap const &granted,
             open_port const &port);

  bool start(operation &started) override;
  void complete(operation &named, ibv_wc const &completion, completion_queue &from) override;
  void flush() override;

  void post_raw(ibv_send_wr const *next, ibv_send_wr *&bad);

  // Posts an empty write, which fails the QP if the peer does not answer.
  void probe();

 private:
  friend work_queue;

  void enqueue(operation &started) override;
  void prepare(operation &started);
  void post_chain(std::uint32_t most);
  int post(std::uint32_t count, operation &last);
  void refuse(int number);
  void post_marker();

  bool sends_datagrams_;
  std::uint64_t longest_;
  std::uint32_t inline_size_;
  std::uint32_t entries_;
  std::uint32_t read_entries_;
  std::uint32_t accepted_ = 0;  // of the chain that was last refused
};

}  // namespace verbena::detail
