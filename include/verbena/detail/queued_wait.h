#pragma once

#include <memory>

#include <verbena/detail/waiter.h>

namespace verbena::detail {

class wait_queue;

// A wait for what any thread may give: a flag, some units, a buffer.
class queued_wait : public waiter {
 protected:
  queued_wait() = default;
  queued_wait(queued_wait &&) noexcept = default;
  ~queued_wait() = default;

  // Under its queue's mutex. Tells whether it now has what it waits for.
  virtual bool try_take() = 0;
  // Tells whether the caller must suspend.
  bool take_or_wait(wait_queue &among, std::coroutine_handle<> caller, fiber *chain);
  // For a frame that is destroyed while it waits. Tells whether it had been served.
  bool abandon() noexcept;

  std::errc reason_{};  // if it was cancelled first

 private:
  friend wait_queue;

  void cancel(std::errc reason) override;
  bool leave_queue();

  std::shared_ptr<wait_queue> queue_;  // whose owner may end before a waiter that it has woken
  bool is_queued_ = false;
};

}  // namespace verbena::detail
