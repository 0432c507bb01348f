#pragma once

#include "queue/completion_queue.h"

namespace verbena::detail {

// Stands in for one request of a raw post while the device has it, and frees itself.
class raw_request final : public own_request {
 public:
  raw_request(operation_queue &on, completion_queue *report_to, ibv_send_wr const &posted)
      : own_request(on, static_cast<verb>(posted.opcode), local_slice()),
        cq(report_to),
        wr_id_(posted.wr_id),
        signalled_((posted.send_flags & IBV_SEND_SIGNALED) != 0) {
    auto const own_id = request.wr_id;
    request = posted;
    request.wr_id = own_id;
    take_entries(posted);
  }

  raw_request(operation_queue &on, completion_queue *report_to, ibv_recv_wr const &posted)
      : own_request(on, verb::receive, local_slice()), cq(report_to), wr_id_(posted.wr_id) {
    take_entries(posted);
  }

  // We signal the last of each chain, and a later completion may be what ends this request.
  void end(ibv_wc const &completion) override {
    std::unique_ptr<raw_request> const owned(this);
    if (completion.wr_id != request.wr_id) return;
    if (!signalled_ && completion.status == IBV_WC_SUCCESS) return;
    auto restored = completion;
    restored.wr_id = wr_id_;
    cq->deliver_raw(restored);
  }

  completion_queue *cq;  // For an SRQ, known only when it completes.

 private:
  // They are the caller's, and are only read during its post.
  void take_entries(auto const &posted) {
    request.sg_list = posted.sg_list;
    request.num_sge = posted.num_sge;
    for (int index = 0; index < posted.num_sge; ++index) length += posted.sg_list[index].length;
  }

  std::uint64_t wr_id_;
  bool signalled_ = true;
};

}  // namespace verbena::detail
