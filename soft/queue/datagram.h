#pragma once

#include "device/node.h"
#include "memory/copy.h"

namespace soft {

// Sends the requests of one datagram QP. Each is a visit of its own, since each names its own target.
class datagram_sender {
 public:
  datagram_sender(node &own, shared::queue_pair const &state, ibv_qp const &owner, bool blocks_own_multicast)
      : node_(own), state_(state), owner_(owner), blocks_own_multicast_(blocks_own_multicast) {}

  // A datagram that is lost succeeds. "Retry exceeded" means that its target has yet to answer our enquiry.
  ibv_wc_status perform(ibv_send_wr const &request, gathered const &local);
  static std::uint32_t rnr_timer() { return 0; }
  void clear() {
    awaited_ = nullptr;
    group_deadline_.reset();
  }

 private:
  contact reach(std::uint32_t number) const;
  ibv_wc_status multicast(ibv_send_wr const &request, gathered const &local);
  void deliver(contact far, std::uint32_t index, ibv_send_wr const &request, gathered const &local) const;

  node &node_;
  shared::queue_pair const &state_;
  ibv_qp const &owner_;
  bool blocks_own_multicast_;
  std::optional<std::chrono::steady_clock::time_point> group_deadline_;  // for its members' answers
  std::shared_ptr<doorbell> awaited_;  // the link on which the first request expects an answer
};

}  // namespace soft
