#pragma once

#include <cstdint>

namespace verbena {

/// Counts of one side's work requests since its QP was made. The library's own count too: the pieces of a
/// split transfer, keep-alive probes, and the buffers that `receive()` or a channel keeps posted.
struct queue_stats {
  std::uint64_t operations = 0;  ///< That have succeeded.
  std::uint64_t bytes = 0;       ///< That those moved.
  std::uint64_t failures = 0;    ///< That failed, were flushed, or were cancelled before they were posted.
  std::uint64_t waits = 0;       ///< That had to wait for a slot in the queue or the CQ.
  std::uint64_t in_flight = 0;   ///< That are posted or waiting now.
};

/// What `qp::stats` gives.
struct qp_stats {
  queue_stats send_queue;  ///< Sends, reads, writes and atomics.
  queue_stats recv_queue;  ///< With an SRQ, the messages that came on this QP.
};

}  // namespace verbena
