#pragma once

#include <coroutine>
#include <functional>

#include <verbena/cq.h>
#include <verbena/loop_thread.h>

namespace verbena {

/// A thread that drives a CQ while this lives, for programs that have no loop. Operations are posted by the
/// thread that starts them, under a lock. Callbacks run on the poller's thread, and so do coroutines that
/// are not on a loop, unless `resume` takes them elsewhere.
class cq_poller {
 public:
  /// Throws `EBUSY` if something drives the CQ already. With `resume`, a coroutine that is not on a loop must
  /// not be destroyed while it waits: its handle may be on its way there.
  explicit cq_poller(std::shared_ptr<cq> driven, loop_options options = {},
                     std::function<void(std::coroutine_handle<>)> resume = {});

  /// Ends the thread, and throws the first exception that a callback let out.
  void stop() { thread_.stop(); }

 private:
  std::shared_ptr<cq> cq_;
  loop_thread thread_;
};

}  // namespace verbena
