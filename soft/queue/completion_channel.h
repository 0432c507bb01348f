#pragma once

#include <unordered_map>

#include "device/context.h"

namespace soft {

class completion_queue;

class completion_channel : public child, public ibv_comp_channel {
 public:
  explicit completion_channel(soft::context &owner);

  std::uint32_t file() const { return listed_.index(); }

  void attach(completion_queue &queue);
  // Takes back the CQ's unread events.
  void detach(completion_queue &queue);

  void push(std::uint32_t serial) const { event_pipe::push(pipe_.device_end(), serial); }
  completion_queue &next_event();

 private:
  event_pipe pipe_;
  file_table::entry listed_;
  std::mutex mutex_;
  std::unordered_map<std::uint32_t, completion_queue *> queues_;
};

}  // namespace soft
