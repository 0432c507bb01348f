#pragma once

#include "fabric/port.h"

namespace soft {

// All that a datagram needs of its address handle, so that a waiting request can keep a copy.
struct address : ibv_ah {
  static address resolve(ibv_ah handle, port const &from, ibv_ah_attr const &asked);

  // The 40 bytes that lead the receiver's buffer.
  ibv_grh header_for(std::size_t payload, bool has_immediate) const;

  shm::destination destination;
  ibv_global_route route;
  ibv_gid source;
  ibv_gid_type type;
  bool is_global;
  std::uint8_t service_level;
};

// The address of the sender of a received datagram.
ibv_ah_attr reply_address(port const &at, ibv_wc const &received, ibv_grh const *header);

}  // namespace soft
