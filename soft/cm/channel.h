#pragma once

#include <rdma/rdma_cma.h>

#include <array>
#include <map>
#include <unordered_set>

#include "cm/message.h"
#include "cm/quarantined.h"
#include "os/event_pipe.h"

namespace soft::cm {

class identifier;

// An event, with the room that it points into.
struct notice : rdma_cm_event, quarantined<notice> {
  // The id that cannot be destroyed until this is acknowledged. For a request, that is the listener.
  identifier *owner = nullptr;
  std::uint64_t serial = 0;
  std::array<std::uint8_t, message::max_private_data> private_data{};
};

// The order of its ids' unread events. The ids keep the events, so that these follow an id that moves or
// is destroyed. The descriptor is readable while there are any.
class channel : public rdma_event_channel, public quarantined<channel> {
 public:
  channel() : rdma_event_channel{} { fd = pipe_.program_end(); }

  void add(notice const &unread) {
    order_.emplace(unread.serial, unread.owner);
    signal();
  }

  void remove(notice const &unread) {
    order_.erase(unread.serial);
    if (!order_.empty()) return;
    for (std::array<char, 1024> signals; read(pipe_.device_end(), signals.data(), signals.size()) > 0;)
      continue;
  }

  // Whose event is next, if there is one.
  identifier *next() const { return order_.empty() ? nullptr : order_.begin()->second; }

  // Called without the lock. It uses up a signal, which restore_signal() then makes good.
  void wait() const { pipe_.pop(); }
  void restore_signal() const {
    if (!order_.empty()) signal();
  }

  std::unordered_set<identifier *> members;

 private:
  // A pipe too full for another signal is readable already.
  void signal() const { event_pipe::push(pipe_.device_end(), {}); }

  event_pipe pipe_;
  std::map<std::uint64_t, identifier *> order_;
};

}  // namespace soft::cm
