#pragma once

#include <verbena/detail/queued_wait.h>

#include <mutex>

namespace verbena::detail {

// Waits that are served in order, and each resumed on its own loop. Its mutex also guards what they wait for.
class wait_queue : public std::enable_shared_from_this<wait_queue> {
 public:
  using lock = std::unique_lock<std::recursive_mutex>;

  virtual ~wait_queue() = default;

  // Wakes the first ones, as far as they can be served, and unlocks. One that has no loop resumes inside
  // this call, unless it is given one.
  void serve(lock held, reactor *for_homeless = nullptr);

  std::recursive_mutex mutex;
  list<waiter> waiters;

 private:
  // Under the mutex.
  virtual void after_serving() {}
  // Each may give back what it took, and so wake the next, which must not deepen the stack.
  virtual void resume(list<waiter> &homeless);
};

}  // namespace verbena::detail
