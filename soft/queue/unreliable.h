#pragma once

#include "device/node.h"
#include "queue/visit.h"

namespace soft {

// Sends the requests of an unreliable-connected QP. They succeed whatever the far end makes of them.
class unreliable_sender {
 public:
  // `path` never gets a target, which keeps the QP's posts off the reliable path.
  unreliable_sender(node &own, connection const &path) : node_(own), path_(path) {}

  ibv_wc_status perform(ibv_send_wr const &request, gathered const &local) {
    if (!path_.bell || !node_.segment.is_reachable()) return IBV_WC_SUCCESS;
    auto link = path_;
    try {
      if (!target_.host) target_ = node_.directory.find(path_.target_number);
    } catch (failure const &) {
      return IBV_WC_SUCCESS;  // Out of descriptors, so the message is lost.
    }
    link.target = target_;
    if (target_.host) visit(node_.identity, link).perform_unreliably(request, local);
    return IBV_WC_SUCCESS;
  }
  static std::uint32_t rnr_timer() { return 0; }
  void clear() { target_ = {}; }

 private:
  node &node_;
  connection const &path_;
  route target_;
};

}  // namespace soft
