#pragma once

#include <verbena/scope.h>
#include <verbena/sleep.h>

#include "queue/qp_impl.h"

namespace verbena::detail {

// The socket or id that a connection was made through. It stays open, so that each end hears at once when the
// other closes or dies.
class control_link {
 public:
  virtual ~control_link() = default;

  // Ends only with an error, which says how the peer left. Cancelling it loses nothing.
  virtual task<void> wait() = 0;
  // The QP has failed or is closing.
  virtual void part(std::error_code /*reason*/) {}
};

// Tells a QP that its peer has left, which RDMA itself does not.
class disconnect_watcher final : public loop_hook {
 public:
  disconnect_watcher(qp::impl &pair, std::unique_ptr<control_link> control)
      : pair_(pair), control_(std::move(control)) {}

 private:
  void arrive() override { watching_.emplace().spawn(watch()); }
  void leave() override { watching_.reset(); }
  void part(std::error_code reason) override { control_->part(reason); }

  task<void> watch() {
    using namespace std::chrono_literals;
    if (!ending_) {
      auto const heard = co_await as_result(control_->wait());
      ending_ = heard.error();
    }
    // A device that is gone flushes nothing.
    if (ending_->code() == errc::device_failed) co_return pair_.abort(*ending_);
    // The news travels apart from the data. It can overtake the acknowledgement of our last send, or the
    // completion that says what the peer disliked about it, so sends in flight get a moment to end.
    for (auto const give_up = after(200ms); has_sends_in_flight() && clock::now() < give_up;)
      co_await sleep_for(1ms);
    pair_.fail(*ending_);
  }

  bool has_sends_in_flight() {
    bool is_idle = true;
    pair_.send_cq.call([&] {
      pair_.send_cq.poll_all();
      is_idle = pair_.sends.is_idle();
    });
    return !is_idle;
  }

  qp::impl &pair_;
  std::unique_ptr<control_link> control_;
  std::optional<error> ending_;  // kept for the next loop, should this one end first
  std::optional<scope> watching_;
};

}  // namespace verbena::detail
