#pragma once

#include "loop/pooled_task.h"
#include "queue/cq_impl.h"

namespace verbena::detail {

// Runs a task of the library's on a CQ's owner, for a caller that is elsewhere. Cancellation follows it
// there.
class hand_over final : public waiter {
 public:
  hand_over(cq::impl &to, task<void> work);
  ~hand_over();

  bool suspend(std::coroutine_handle<> caller, fiber *chain);
  std::optional<error> take_failure();

 private:
  struct crossing;

  void cancel(std::errc reason) override;

  std::shared_ptr<crossing> shared_;
};

// Awaits `Work`, which needs the CQ's owner, from anywhere. This is all that using the wrong loop comes to.
template <awaitable Work>
class [[nodiscard]] on_owner : public awaiter<on_owner<Work>> {
 public:
  on_owner(cq::impl &of, Work work) : cq_(of), work_(std::move(work)) {}
  on_owner(on_owner &&other) noexcept : cq_(other.cq_), work_(std::move(other.work_)) {}
  // What was taken for a caller that never saw it goes back.
  ~on_owner() {
    elsewhere_.reset();
    if (value_) undoer_of(work_)(*value_);
  }

  bool suspend(std::coroutine_handle<> caller, fiber *chain) {
    if (!cq_.is_owned_by(chain)) cq_.attach_to_current_loop();
    if (cq_.is_owned_by(chain)) return work_.suspend(caller, chain);
    return elsewhere_.emplace(cq_, relay(std::move(work_), value_)).suspend(caller, chain);
  }
  std::optional<error> take_failure() { return elsewhere_ ? elsewhere_->take_failure() : failure_in(work_); }
  awaited_t<Work> await_resume() {
    if (!elsewhere_) return work_.await_resume();
    throw_if(elsewhere_->take_failure());
    return static_cast<awaited_t<Work>>(*std::exchange(value_, std::nullopt));
  }

 private:
  using value = std::optional<value_t<awaited_t<Work>>>;

  static pooled_task<> relay(Work work, value &into) {
    auto outcome = co_await as_result(std::move(work));
    if (!outcome) co_yield fail_with(outcome.error());
    into.emplace(std::move(*outcome));
  }

  cq::impl &cq_;
  Work work_;
  value value_;
  std::optional<hand_over> elsewhere_;
};

}  // namespace verbena::detail
