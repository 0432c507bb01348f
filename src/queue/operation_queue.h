#pragma once

#include <verbena/detail/operation.h>

namespace verbena::detail {

class completion_queue;

// Where an operation goes: a send queue, a receive queue or an SRQ.
class operation_queue {
 public:
  virtual ~operation_queue() = default;

  // On the caller's thread. start() throws for a request that cannot be posted, and tells whether the
  // caller must wait.
  virtual bool start(operation &started) = 0;
  virtual void cancel(operation &cancelled, std::errc reason) = 0;
  // For a frame that is being destroyed: blocks until neither the device nor a list refers to it.
  virtual void reclaim(operation &dropped) = 0;

  // On the thread that polled `from`, with the right to touch its queues. These resume nobody.
  virtual void complete(operation &named, ibv_wc const &completion, completion_queue &from) = 0;
  virtual void resume(operation &ended) = 0;
};

// Ends an operation that never reached the device.
inline void end_unposted(operation &ended, ibv_wc_status status = IBV_WC_WR_FLUSH_ERR) {
  ended.now = operation::stage::ended;
  ended.end({.status = status});
}

inline void end_unposted(operation &ended, error const &failure) {
  ended.more().failure = failure;
  end_unposted(ended);
}

inline void note_reception(operation &receive, ibv_wc const &completion) {
  receive.received_opcode = static_cast<std::uint8_t>(completion.opcode);
  receive.received_flags = static_cast<std::uint8_t>(completion.wc_flags);
  receive.received_length = completion.byte_len;
  receive.received_immediate = completion.imm_data;
}

}  // namespace verbena::detail
