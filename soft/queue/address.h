#pragma once

#include "memory/region.h"

namespace soft {

// All that a datagram needs of its address handle, so that a waiting request can keep a copy.
struct address : ibv_ah {
  // The 40 bytes that lead the receiver's buffer.
  ibv_grh header_for(std::size_t payload, bool has_immediate) const;

  ibv_global_route route;
  ibv_gid source;
  ibv_gid_type type;
  bool is_global;
  bool leads_here;
  std::uint8_t service_level;
};

class address_handle : public child, public address {
 public:
  address_handle(protection_domain &domain, ibv_ah_attr const &asked);

 private:
  use<protection_domain> domain_;
  quota counted_{node().address_handle_count, device_limits().address_handles};
};

// The address of the sender of a received datagram.
ibv_ah_attr reply_address(ibv_wc const &received, ibv_grh const *header);

}  // namespace soft
