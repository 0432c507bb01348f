#pragma once

#include "queue/qp_impl.h"

namespace verbena::detail {

// Throws if that QP could not fill device memory either.
std::shared_ptr<qp> loopback_for_device_memory(qp::impl &pair);
// From registered memory. It cannot be cancelled.
task<void> copy_by_device(std::shared_ptr<qp> loopback, local_slice from, qp::slices into);

// A receive into device memory, on a QP that was made before its domain had any. mlx5's provider would copy a
// short message there with the CPU, and a QP cannot be changed. So the head of the message lands in host
// memory, and the device moves it on through a QP that is connected to itself.
class head_relay {
 public:
  static bool is_needed(qp::impl const &pair, request const &receive);

  // Changes the receive's entries.
  head_relay(qp::impl &pair, request &receive);
  head_relay(head_relay const &) = delete;

  // Once the receive has succeeded. It cannot be cancelled, since the message would be lost.
  task<void> deliver(ibv_wc const &arrived);

 private:
  std::shared_ptr<qp> loopback_;
  pooled landing_;
  std::size_t head_length_ = 0;
  std::vector<local_slice> head_;
  std::vector<ibv_sge> entries_;
};

}  // namespace verbena::detail
