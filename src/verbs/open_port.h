#pragma once

#include <verbena/device.h>

#include <string>

#include "verbs/event_hub.h"
#include "verbs/mtu.h"
#include "verbs/native.h"

namespace verbena::detail {

// The inside of a device.
class open_port {
  native<ibv_context, ibv_close_device> owned_;

 public:
  open_port(ibv_device &listed, std::uint16_t port);

  ibv_port_attr query_port() const;

  // Soft-RoCE passes on the kernel's flag for an invalidation, whose bit means a checksum on other devices.
  std::uint8_t invalidation_flags() const {
    constexpr std::uint32_t soft_roce = 0xffffff;
    return IBV_WC_WITH_INV | (limits.vendor_id == soft_roce ? IBV_WC_IP_CSUM_OK : 0);
  }

  ibv_context *const context;
  std::string const name;
  ibv_device_attr const limits;
  device_capabilities const capabilities;
  std::uint8_t const number;
  ibv_port_attr const at_opening;
  event_hub events;
};

}  // namespace verbena::detail
