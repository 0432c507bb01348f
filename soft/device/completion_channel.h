#pragma once

#include <unordered_map>

#include "device/context.h"

namespace soft {

class cq_handle;

class completion_channel : public child, public ibv_comp_channel {
 public:
  static constexpr std::string_view noun = "ibv_comp_channel";

  explicit completion_channel(soft::context &owner);

  std::uint32_t file() const { return listed_.index(); }

  void attach(cq_handle &queue);
  // Takes back the CQ's unread events.
  void detach(cq_handle &queue);

  cq_handle &next_event();
  void for_each_queue(auto each) {
    std::scoped_lock const lock(mutex_);
    for (auto const &[serial, queue] : queues_) each(*queue);
  }

 private:
  event_pipe pipe_;
  file_table::entry listed_;
  std::mutex mutex_;
  std::unordered_map<std::uint32_t, cq_handle *> queues_;
};

}  // namespace soft
