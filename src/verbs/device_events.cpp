#include <verbena/device_events.h>
#include <verbena/sleep.h>
#include <verbena/when_any.h>

#include "base/errors.h"
#include "base/impl_of.h"
#include "loop/async_queue.h"
#include "verbs/device_impl.h"

namespace verbena {

class device_events::event_queue final : public detail::event_listener,
                                         public detail::async_queue<device_event> {
  void on_event(device_event const &arrived) override { push_back(arrived, capacity); }
};

device_events::device_events(std::shared_ptr<device> watched)
    : device_(std::move(watched)), unread_(std::make_shared<event_queue>()) {
  detail::impl_of(detail::required(device_, "the device to watch")).events.add_observer(unread_);
}

task<device_event> device_events::next() {
  auto &hub = detail::impl_of(*device_).events;
  while (true) {
    hub.drain();
    // Another loop may read the event first, and there may be no such loop.
    auto const woken = co_await when_any(unread_->pop(), readable(hub.fd()));
    if (auto const first = std::get<0>(woken.values)) co_return *first;
  }
}

}  // namespace verbena
