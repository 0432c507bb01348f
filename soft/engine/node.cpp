#include "engine/node.h"

#include "engine/completion_queue.h"

namespace soft {

void node::wait_for_own_threads() {
  completion_queues.for_each([](completion_queue &queue) { std::scoped_lock const passed(queue.guard); });
}

void node::unload_waiting(std::uint32_t key) {
  completion_queues.for_each([&](completion_queue &queue) { queue.unload_waiting(key); });
}

std::optional<std::chrono::milliseconds> node::serve() {
  head().flagged_completion_queues.take_all([&](std::uint32_t first) {
    completion_queues.for_each(first, shm::ready_set::size,
                               [](completion_queue &queue) { queue.relay_events(); });
  });
  return scheduler.serve();
}

void node::abandon() {
  directory.abandon();
  scheduler.abandon();
  segment.file() = descriptor();
}

}  // namespace soft
