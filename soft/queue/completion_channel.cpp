#include "queue/completion_channel.h"

#include "queue/completion_queue.h"

namespace soft {

completion_channel::completion_channel(soft::context &owner)
    : child(owner),
      ibv_comp_channel{.context = owner.native()},
      listed_(node().files, pipe_.device_end(), {}) {
  fd = pipe_.program_end();
}

void completion_channel::attach(completion_queue &queue) {
  std::scoped_lock const lock(mutex_);
  queues_.emplace(queue.serial(), &queue);
  ++refcnt;
}

void completion_channel::detach(completion_queue &queue) {
  std::scoped_lock const lock(mutex_);
  queues_.erase(queue.serial());
  pipe_.erase(queue.serial());
  --refcnt;
}

completion_queue &completion_channel::next_event() {
  while (true) {
    auto const subject = pipe_.pop();
    std::scoped_lock const lock(mutex_);
    if (auto const found = queues_.find(subject); found != queues_.end()) {
      found->second->completion_events.add();
      return *found->second;
    }
  }
}

}  // namespace soft
