#pragma once

#include "device/region.h"
#include "fabric/address.h"

namespace soft {

class address_handle : public child, public address {
 public:
  static constexpr std::string_view noun = "ibv_ah";

  address_handle(protection_domain &domain, ibv_ah_attr const &asked)
      : child(domain.owner()),
        address(resolve({domain.context, &domain, serial()}, domain.owner().port, asked)),
        domain_(&domain, "address handle") {}

 private:
  use<protection_domain> domain_;
  quota counted_{"address handles (max_ah)", service().used.address_handles, device_limits().address_handles};
};

}  // namespace soft
