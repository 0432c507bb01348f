#pragma once

#include <verbena/qp.h>

#include "datapath/receive_ring.h"
#include "queue/cq_impl.h"

namespace verbena::detail {

// The receive ring of a QP without an SRQ. It needs the owner of that QP's receives.
class qp_ring final : public receive_ring {
 public:
  class waiting;

  // The QP's ring, which this opens if need be. Every receive then goes through it.
  static qp_ring &of(qp::impl &pair);
  qp_ring(qp::impl &pair, std::size_t message_size, std::uint32_t ahead);

  static void put_back_from_anywhere(qp::impl &pair, message taken);

  // After any change.
  void wake_and_refill();

 private:
  bool post(buffer &next) override;
  bool may_refill() const override;
  void on_end(buffer &ended) override;

  qp::impl &pair_;
};

// A wait for the next message. The QP must outlive it.
class [[nodiscard]] qp_ring::waiting final : public awaiter<waiting>, public wait {
 public:
  waiting(qp::impl &on, std::size_t size) : pair_(on) { wanted = size; }
  waiting(waiting &&) noexcept = default;
  ~waiting();

  bool suspend(std::coroutine_handle<> caller, fiber *chain);
  auto undoer() const {
    return [&pair = pair_](message &given) { return put_back_from_anywhere(pair, std::move(given)), true; };
  }

 private:
  void cancel(std::errc reason) override;

  qp::impl &pair_;
};

}  // namespace verbena::detail
