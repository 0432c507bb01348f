#pragma once

#include "queue/qp_impl.h"

namespace verbena::detail {

// A QP that only receives would never learn that its peer or the link has gone, so it asks now and then.
class keep_alive final : public loop_hook, timer {
 public:
  keep_alive(qp::impl &pair, std::chrono::milliseconds interval) : pair_(pair), interval_(interval) {}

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
    pair_.send_cq.call([this] {
      if (pair_.sends.is_idle() && pair_.can_send()) pair_.sends.enqueue(new_unawaited(pair_.sends));
    });
  }

  qp::impl &pair_;
  std::chrono::milliseconds interval_;
};

}  // namespace verbena::detail
