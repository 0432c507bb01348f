#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "engine/outcome.h"

namespace soft {

// What --check hears from inside the device. A CQ's lock is held for all but the patrol.
struct observer {
  // Set before the first device is opened.
  static inline std::atomic<observer const *> current = nullptr;

  void (*patrol)();
  std::chrono::milliseconds period;
  // An unreliable request has been lost.
  void (*on_drop)(std::uint32_t qp_number, ibv_send_wr const &request, ibv_qp_type type, outcome result);
  // A request has found no receive, for which a card would wait that long.
  void (*on_missing_receive)(std::uint32_t qp_number, std::chrono::microseconds delay);
  // A request that had to wait has sent other bytes than its buffer had at the post.
  void (*on_changed_bytes)(std::uint32_t qp_number, ibv_send_wr const &request, ibv_qp_type type);
};

}  // namespace soft
