#pragma once

#include <verbena/detail/operation.h>

// What every kind of queue does to an operation.
namespace verbena::detail {

// A request that the library makes, and nobody awaits.
class own_request : public operation {
 public:
  template <class... Rest>
  own_request(operation_queue &on, verb kind, Rest &&...rest)
      : operation(on, kind, std::forward<Rest>(rest)...) {
    drop_empty_entry();
  }
  virtual ~own_request() { abandon(); }
};

static_assert(offsetof(ibv_recv_wr, wr_id) == offsetof(ibv_send_wr, wr_id) &&
              offsetof(ibv_recv_wr, next) == offsetof(ibv_send_wr, next) &&
              offsetof(ibv_recv_wr, sg_list) == offsetof(ibv_send_wr, sg_list) &&
              offsetof(ibv_recv_wr, num_sge) == offsetof(ibv_send_wr, num_sge));

inline ibv_recv_wr *as_receive(ibv_send_wr *request) { return reinterpret_cast<ibv_recv_wr *>(request); }

inline operation &named_by(ibv_wc const &completion) {
  return *reinterpret_cast<operation *>(completion.wr_id);
}

// Has the caller wait while `hand_over` gives the operation to a queue, unless that throws.
template <class HandOver>
auto wait_while(operation &started, std::coroutine_handle<> caller, fiber *chain, HandOver hand_over) {
  started.wait_in(caller, chain);
  try {
    return hand_over();
  } catch (...) {
    started.end_wait();
    throw;
  }
}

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
