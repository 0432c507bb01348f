#pragma once

#include <rdma/rdma_cma.h>
#include <verbena/detail/triggers.h>

#include <memory>
#include <mutex>
#include <vector>

#include "base/process.h"

namespace verbena::detail {

// The RDMA CM event channel that a loop's ids share. A connection may outlive that loop, or have its CQ
// driven by another, so any loop that waits for one of the ids reads the channel for them all.
class cm_channel : public std::enable_shared_from_this<cm_channel> {
 public:
  class reader;

  static std::shared_ptr<cm_channel> of_current_loop();

  cm_channel();
  cm_channel(cm_channel const &) = delete;
  ~cm_channel();

  rdma_event_channel *handle() const { return handle_; }
  bool is_inherited() const { return mark_.is_inherited(); }

  // The current loop reads the channel while it holds this.
  std::shared_ptr<reader> read_here();
  // Copies some events to their ids, and acknowledges them. It resumes nobody.
  void read();

  // Guards the ids' unread events, and keeps an id alive from an event's reading to its acknowledgement.
  std::mutex mutex;

 private:
  rdma_event_channel *handle_;
  std::vector<std::pair<reactor const *, std::weak_ptr<reader>>> readers_;
  process_mark mark_;
};

}  // namespace verbena::detail
