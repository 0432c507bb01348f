#pragma once

#include <functional>
#include <memory>

#include "loop/reactor.h"

namespace verbena::detail {

// Calls a function once a second on a loop, until it gives false, and a last time if the loop ends first. The
// loop owns it, since whoever wants the calls may end on any thread.
class sweeper final : public timer {
 public:
  // From any thread. What it gives has expired once the loop has ended.
  static std::weak_ptr<sweeper> start_on(reactor::address &loop, std::function<bool()> sweep) {
    auto const made = std::make_shared<sweeper>(std::move(sweep));
    loop.post([made] {
      auto &adopted = reactor::required().adopted_timers;
      made->place_ = adopted.insert(adopted.end(), made);
      made->start(after(period));
    });
    return made;
  }

  explicit sweeper(std::function<bool()> sweep) : sweep_(std::move(sweep)) {}
  sweeper(sweeper const &) = delete;
  ~sweeper() {
    if (is_running()) sweep_();
  }

 private:
  static constexpr std::chrono::seconds period{1};

  void run() override {
    if (sweep_()) return start(after(period));
    reactor::required().adopted_timers.erase(place_);
  }

  std::function<bool()> sweep_;
  decltype(reactor::adopted_timers)::iterator place_;
};

}  // namespace verbena::detail
