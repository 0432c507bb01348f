#pragma once

#include <verbena/device.h>
#include <verbena/task.h>

namespace verbena {

/// An asynchronous event of a device, copied and already acknowledged.
struct device_event {
  ibv_event_type type;
  /// The native handle of the QP, CQ or SRQ that it concerns, for comparing only; else null.
  void const *subject = nullptr;
  /// The port that it concerns; else 0.
  int port = 0;
};

/// The events of a device from now on: port state, QP errors, an SRQ's limit, a CQ's overrun. They fail the
/// operations that they affect whether or not anybody reads them here.
class device_events {
 public:
  /// Beyond this many unread events, the oldest are dropped.
  static constexpr std::size_t capacity = 4096;

  explicit device_events(std::shared_ptr<device> watched);
  device_events(device_events &&) noexcept = default;
  device_events &operator=(device_events &&) noexcept = default;

  /// The oldest unread event. On any loop, one call at a time, and this object must live until it ends.
  /// Cancelling it loses nothing.
  task<device_event> next();

 private:
  class event_queue;
  std::shared_ptr<device> device_;
  std::shared_ptr<event_queue> unread_;
};

}  // namespace verbena
