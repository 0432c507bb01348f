#pragma once

#include "queue/qp_impl.h"

namespace verbena::detail {

// Tells a QP that its peer has left, which RDMA itself does not.
class disconnect_watcher : public loop_hook {
 protected:
  explicit disconnect_watcher(qp::impl &pair) : grace_(pair) {}

  // The news travels apart from the data. It can overtake the acknowledgement of our last send, or the
  // completion that says what the peer disliked about it, so sends in flight get a moment to end.
  void peer_left(error const &how) {
    grace_.how = how;
    grace_.give_up = after(std::chrono::milliseconds(200));
    grace_.run();
  }

  void leave() override { grace_.stop(); }

 private:
  struct grace final : timer {
    explicit grace(qp::impl &ending) : pair(ending) {}

    void run() override {
      bool is_idle = true;
      pair.send_cq.call([&] {
        pair.send_cq.poll_all();
        is_idle = pair.sends.is_idle();
      });
      if (is_idle || clock::now() >= give_up) return pair.fail(*how);
      start(after(std::chrono::milliseconds(1)));
    }

    qp::impl &pair;
    std::optional<error> how;
    clock::time_point give_up;
  };

  grace grace_;
};

}  // namespace verbena::detail
