#pragma once

#include "queue/completion_queue.h"

namespace verbena::detail {

// Stands in for one request of a raw post while the device has it, and frees itself.
class raw_request final : public operation {
 public:
  raw_request(operation_queue &on, completion_queue *report_to, ibv_send_wr const &posted)
      : operation(on, static_cast<verb>(posted.opcode), local_slice()),
        cq(report_to),
        wr_id_(posted.wr_id),
        signalled_((posted.send_flags & IBV_SEND_SIGNALED) != 0) {
    bool const is_atomic = asked.what == verb::compare_and_swap || asked.what == verb::fetch_and_add;
    asked.remote_address = posted.wr.rdma.remote_addr;
    asked.rkey = is_atomic ? posted.wr.atomic.rkey : posted.wr.rdma.rkey;
    measure(posted);
  }

  raw_request(operation_queue &on, completion_queue *report_to, ibv_recv_wr const &posted)
      : operation(on, verb::receive, local_slice()), cq(report_to), wr_id_(posted.wr_id) {
    measure(posted);
  }

  // We signal the last of each chain, and a later completion may be what ends this request.
  void end(ibv_wc const &completion) override {
    std::unique_ptr<raw_request> const owned(this);
    if (completion.wr_id != reinterpret_cast<std::uintptr_t>(static_cast<operation *>(this))) return;
    if (!signalled_ && completion.status == IBV_WC_SUCCESS) return;
    auto restored = completion;
    restored.wr_id = wr_id_;
    cq->deliver_raw(restored);
  }

  completion_queue *cq;  // For an SRQ, known only when it completes.

 private:
  void measure(auto const &posted) {
    for (int index = 0; index < posted.num_sge; ++index) length += posted.sg_list[index].length;
  }

  std::uint64_t wr_id_;
  bool signalled_ = true;
};

}  // namespace verbena::detail
