#pragma once

#include "device/attributes.h"
#include "device/completion_channel.h"
#include "device/region.h"
#include "engine/receive_queue.h"

// The CQs and SRQs that a program holds: their limits, events and holders. The engine has their data paths.
namespace soft {

class cq_handle : public child, public extensible<ibv_cq, ibv_cq_ex> {
  use<completion_channel> channel_;
  quota counted_{"CQs (max_cq)", service().used.cqs, device_limits().cqs};
  quota pinned_;

 public:
  static constexpr std::string_view noun = "ibv_cq";

  cq_handle(soft::context &owner, int entries, void *user_context, completion_channel *events,
            bool keeps_times);
  ~cq_handle() override;

  void resize(int entries);

  unacknowledged completion_events;
  // Where the extended interface stands.
  struct {
    spin_lock held;  // from ibv_start_poll to ibv_end_poll
    ibv_wc entry{};
  } cursor;
  completion_queue queue;
};

class srq_handle : public child, public ibv_srq {
  use<protection_domain> domain_;
  quota counted_{"SRQs (max_srq)", service().used.srqs, max_srqs};
  quota pinned_;
  std::mutex modifying_;

 public:
  static constexpr std::string_view noun = "ibv_srq";

  srq_handle(protection_domain &domain, ibv_srq_init_attr &asked);
  ~srq_handle() override { owner().retire(*this); }

  int post(ibv_recv_wr *request, ibv_recv_wr **bad);
  void modify(ibv_srq_attr const &attributes, int mask);
  ibv_srq_attr query() const { return {queue.depth(), queue.max_entries, queue.row.limit}; }

  shared_receive_queue queue;
};

}  // namespace soft
