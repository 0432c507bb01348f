#pragma once

#include <verbena/qp.h>

#include "datapath/receive_ring.h"
#include "queue/cq_impl.h"

namespace verbena::detail {

// The receive ring of a QP without an SRQ. It needs the owner of that QP's receives.
class qp_ring final : public receive_ring {
 public:
  // The QP's ring, which this opens if need be. Every receive then goes through it.
  static qp_ring &of(qp::impl &pair);
  qp_ring(qp::impl &pair, std::size_t message_size, std::uint32_t ahead);

  // Tells whether the caller must suspend.
  bool take_or_wait(message_wait &taker, std::coroutine_handle<> caller, fiber *chain);
  // After any change.
  void wake_and_refill();

 private:
  [[gnu::noinline]] bool serves_in_place();
  bool post(buffer &next) override;
  bool may_refill() const override;
  void on_end(buffer &ended) override;

  qp::impl &pair_;
};

}  // namespace verbena::detail
