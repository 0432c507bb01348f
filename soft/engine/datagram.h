#pragma once

#include "engine/node.h"
#include "engine/responder.h"

namespace soft {

// Sends the requests of one datagram QP, each of which names its own target.
class datagram_sender {
 public:
  datagram_sender(node &own, responder &far, bool blocks_own_multicast)
      : node_(own), responder_(far), blocks_own_multicast_(blocks_own_multicast) {}

  // It is under way while a target has yet to answer our greeting. Any other failure means that it is lost.
  outcome execute(ibv_send_wr request, local_bytes const &local, std::uint32_t own_qkey);
  void clear() { deadline_.reset(); }

 private:
  outcome unicast(ibv_send_wr const &request, local_bytes const &local);
  outcome multicast(ibv_send_wr const &request, local_bytes const &local, bool may_wait);
  void aim(std::uint32_t number, route to);

  node &node_;
  responder &responder_;
  bool blocks_own_multicast_;
  std::uint32_t given_up_on_ = 0;  // a QP that gets no more waiting until it takes a datagram
  std::optional<std::chrono::steady_clock::time_point> deadline_;  // of the request that is under way
};

}  // namespace soft
