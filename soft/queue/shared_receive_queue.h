#pragma once

#include "queue/receive_queue.h"

namespace soft {

class shared_receive_queue : public child, public ibv_srq {
 public:
  shared_receive_queue(protection_domain &domain, ibv_srq_init_attr &asked);
  ~shared_receive_queue() override { owner().retire(*this); }

  int post(ibv_recv_wr *request, ibv_recv_wr **bad);
  void modify(ibv_srq_attr const &attributes, int mask);
  ibv_srq_attr query();

  // Raises the limit event, if an initiator left one.
  void relay_events();

  receive_queue &receives() { return receives_; }

 private:
  use<protection_domain> domain_;
  index_pool::lease counted_;
  receive_queue receives_;
  quota pinned_;
};

}  // namespace soft
