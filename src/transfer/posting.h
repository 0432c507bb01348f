#pragma once

#include "queue/hand_over.h"
#include "queue/qp_impl.h"

namespace verbena::detail {

// Awaits one request that is ready for the device, on its queue's owner. It gives false, and does nothing,
// for a receive on a QP that has turned to the library's buffers.
class [[nodiscard]] posting final : public awaiter<posting> {
 public:
  explicit posting(request &ready) : request_(ready) {}
  posting(posting &&) noexcept = default;
  ~posting();

  bool suspend(std::coroutine_handle<> caller, fiber *chain);
  std::optional<error> take_failure();
  bool await_resume() {
    throw_if(take_failure());
    return !is_diverted_;
  }

 private:
  request &request_;
  fiber *waiting_ = nullptr;
  bool is_diverted_ = false;
};

inline qp::impl &pair_of(queue_tail &queue) {
  return static_cast<qp::impl &>(static_cast<work_queue &>(queue).qp());
}
inline qp::impl &pair_of(request const &queued) { return pair_of(*queued.queue); }
inline cq::impl &cq_of(request const &queued) {
  return static_cast<cq::impl &>(queue_of(queued).completions());
}

// The same from anywhere.
inline on_owner<posting> post_and_wait(request &ready) { return {cq_of(ready), posting(ready)}; }

// For a frame that is being destroyed: blocks until neither the device nor a list refers to its request.
void take_back(request &dropped, fiber &chain) noexcept;

}  // namespace verbena::detail
