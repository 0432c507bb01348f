#pragma once

#include "queue/send_queue.h"

namespace verbena::detail {

// A QP that only receives would never learn that its peer or the link has gone, so it asks now and then.
class keep_alive final : public resident, timer {
 public:
  keep_alive(send_queue &sends, std::chrono::milliseconds interval) : sends_(sends), interval_(interval) {}

 private:
  // On a grid, so that many QPs share one wake-up.
  void arrive() override {
    using namespace std::chrono_literals;
    clock::duration const grid = std::clamp(interval_ / 4, 1ms, 1000ms);
    start(clock::time_point(after(interval_).time_since_epoch() / grid * grid));
  }
  void leave() override { stop(); }

  void run() override {
    arrive();
    sends_.completions().try_as_driver([this] { sends_.probe(); });
  }

  send_queue &sends_;
  std::chrono::milliseconds interval_;
};

}  // namespace verbena::detail
