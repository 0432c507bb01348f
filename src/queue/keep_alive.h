#pragma once

#include "queue/qp_impl.h"
#include "queue/srq_impl.h"

namespace verbena::detail {

// A QP that only receives would never learn that its peer or the link has gone, so it asks now and then.
class keep_alive final : public loop_hook, timer {
 public:
  // A probe would fail a peer that has yet to reach RTR. So none goes out before `latest_start`, unless an
  // operation has succeeded.
  keep_alive(qp::impl &pair, std::chrono::milliseconds interval, clock::time_point latest_start)
      : pair_(pair), interval_(interval), latest_start_(latest_start) {}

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
    if (clock::now() < latest_start_ && !has_heard()) return;
    pair_.send_cq.call([this] {
      if (!pair_.sends.is_idle() || !pair_.can_send()) return;
      auto &probe = pair_.probe.emplace(pair_.sends, verb::write);
      probe.aim_at({});
      probe.send_flags = 0;
      probe.wr.rdma = {};
      probe.call_at_end<[](request &) {}>();
      pair_.sends.enqueue(probe);
    });
  }

  // The answer of another thread's CQ comes in time for the next round.
  bool has_heard() {
    for (auto *const queue : {&pair_.sends, &pair_.receives}) {
      (queue == &pair_.sends ? pair_.send_cq : pair_.recv_cq).post([queue, self = pair_.shared_from_this()] {
        if (queue->stats().operations != 0) self->has_heard_peer = true;
      });
    }
    return pair_.has_heard_peer ||
           (pair_.shared() != nullptr && pair_.shared()->stats_of(pair_).operations != 0);
  }

  qp::impl &pair_;
  std::chrono::milliseconds interval_;
  clock::time_point latest_start_;
};

}  // namespace verbena::detail
