#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <thread>

namespace cli {

// Calls `on_expiry` on a thread of its own, unless it is destroyed in time.
class watchdog {
 public:
  watchdog(std::chrono::milliseconds patience, std::function<void()> const &on_expiry)
      : thread_([=, dismissed = dismissal_.get_future()] {
          if (dismissed.wait_for(patience) == std::future_status::timeout) on_expiry();
        }) {}
  watchdog(watchdog const &) = delete;
  ~watchdog() { dismissal_.set_value(); }

 private:
  std::promise<void> dismissal_;
  std::jthread thread_;
};

}  // namespace cli
