#pragma once

#include <verbena/device.h>

#include <string>

#include "verbs/event_hub.h"
#include "verbs/mtu.h"
#include "verbs/native.h"

namespace verbena {

class device::impl {
  detail::native<ibv_context, ibv_close_device> owned_;

 public:
  impl(ibv_device &listed, std::uint16_t port);

  ibv_port_attr query_port() const;
  // Why the library cannot connect through it, or null.
  char const *obstacle_to_connections() const;
  void check_connectable() const;

  // The fabric that a soft device is on, which it gives as its system image under its own OUI. 0 for a NIC.
  std::uint64_t soft_fabric() const {
    auto const image = be64toh(limits.sys_image_guid);
    return image >> 40 == 0x027662 ? image : 0;
  }
  bool is_soft_roce() const { return limits.vendor_id == 0xffffff; }
  // Soft-RoCE checks a request against the bounds of the region beneath (check_rkey in Linux's rxe_resp.c).
  bool holds_windows_to_their_range() const { return !is_soft_roce(); }
  // Soft-RoCE passes on the kernel's flag for an invalidation, whose bit means a checksum on other devices.
  std::uint8_t invalidation_flags() const {
    return IBV_WC_WITH_INV | (is_soft_roce() ? IBV_WC_IP_CSUM_OK : 0);
  }

  ibv_context *const context;
  std::string const name;
  ibv_device_attr const limits;
  device_capabilities const capabilities;
  std::uint8_t const number;
  ibv_port_attr const at_opening;
  detail::event_hub events;
  // No verb tells whether it raises the last-WQE event, so this is learnt from the QPs that leave an SRQ.
  // Several never do, and later QPs then wait only briefly.
  enum class answer : std::uint8_t { unknown, yes, no };
  std::atomic<answer> raises_last_wqe = answer::unknown;
  detail::process_mark const mark;
};

}  // namespace verbena
