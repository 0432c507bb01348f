#include "device/completion_channel.h"

#include "device/queues.h"

namespace soft {

completion_channel::completion_channel(soft::context &owner)
    : child(owner),
      ibv_comp_channel{.context = owner.native()},
      listed_(node().files, pipe_.device_end(), true) {
  fd = pipe_.program_end();
}

void completion_channel::attach(cq_handle &queue) {
  std::scoped_lock const lock(mutex_);
  queues_.emplace(queue.serial(), &queue);
  ++refcnt;
}

void completion_channel::detach(cq_handle &queue) {
  std::scoped_lock const lock(mutex_);
  queues_.erase(queue.serial());
  pipe_.erase(queue.serial());
  --refcnt;
}

cq_handle &completion_channel::next_event() {
  while (true) {
    auto const subject = pipe_.pop();
    std::scoped_lock const lock(mutex_);
    if (auto const found = queues_.find(subject.serial); found != queues_.end()) {
      found->second->completion_events.add();
      found->second->queue.note_event(subject.arming);
      return *found->second;
    }
  }
}

}  // namespace soft
