#include <verbena/device_events.h>
#include <verbena/event.h>
#include <verbena/sleep.h>
#include <verbena/when_any.h>

#include <deque>

#include "base/errors.h"
#include "base/impl_of.h"
#include "verbs/device_impl.h"

namespace verbena {

class device_events::event_queue final : public detail::event_listener {
 public:
  void on_event(device_event const &arrived) override {
    {
      std::scoped_lock const lock(mutex_);
      if (unread_.size() == capacity) unread_.pop_front();
      unread_.push_back(arrived);
    }
    news.set();
  }

  std::optional<device_event> take() {
    news.reset();
    std::scoped_lock const lock(mutex_);
    if (unread_.empty()) return std::nullopt;
    auto const first = unread_.front();
    unread_.pop_front();
    return first;
  }

  event news;

 private:
  std::mutex mutex_;
  std::deque<device_event> unread_;
};

device_events::device_events(std::shared_ptr<device> watched)
    : device_(std::move(watched)), unread_(std::make_shared<event_queue>()) {
  detail::impl_of(detail::required(device_, "the device to watch")).events.add_observer(unread_);
}

task<device_event> device_events::next() {
  auto &hub = detail::impl_of(*device_).events;
  while (true) {
    hub.drain();
    if (auto const first = unread_->take()) co_return *first;
    // Another loop may read the event first, and there may be no such loop.
    co_await when_any(unread_->news.wait(), readable(hub.fd()));
  }
}

}  // namespace verbena
