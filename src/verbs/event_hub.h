#pragma once

#include <verbena/device_events.h>

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace verbena::detail {

// Called on whichever thread found the event, perhaps in the middle of a poll. It may not block or resume.
class event_listener {
 public:
  virtual ~event_listener() = default;
  virtual void on_event(device_event const &event) = 0;
};

// Reads a device's asynchronous events, acknowledges them at once, and passes them on. Every loop that
// drives one of the device's CQs watches fd().
class event_hub {
 public:
  explicit event_hub(ibv_context *context);

  int fd() const { return context_->async_fd; }

  // An owner hears of its own subject, and of what concerns no single QP. An observer hears everything.
  void add_owner(void const *subject, std::weak_ptr<event_listener> listener);
  void remove_owner(void const *subject);
  void add_observer(std::weak_ptr<event_listener> listener);

  void drain();
  // For a failure that the library found itself.
  void announce(device_event const &event);

 private:
  std::vector<std::shared_ptr<event_listener>> audience_of(device_event const &event);

  ibv_context *context_;
  std::mutex mutex_;
  std::unordered_map<void const *, std::weak_ptr<event_listener>> owners_;
  std::vector<std::weak_ptr<event_listener>> observers_;
};

}  // namespace verbena::detail
