#pragma once

#include <rdma/rdma_cma.h>

#include <array>
#include <cstdint>
#include <type_traits>

#include "cm/address.h"

namespace soft::cm {

// The statuses of InfiniBand's REJ and SIDR_REP messages, which programs see in events.
enum class refusal : std::uint8_t {
  none = 0,
  no_datagram_service = 1,
  datagram_rejected = 2,
  no_resources = 3,
  timeout = 4,
  no_listener = 8,
  stale_connection = 10,
  by_program = 28,
  vendor_option = 35,
};

// What one side tells the other about its end of a connection.
struct terms {
  static constexpr std::uint32_t max_24_bits = 0xffffff;
  static constexpr std::uint8_t max_retries = 7;

  std::uint32_t qp_number = 0;
  std::uint32_t first_psn = 0;
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  std::uint8_t flow_control = 0;
  std::uint8_t retry_count = 0;
  std::uint8_t rnr_retry_count = 0;
  std::uint8_t has_srq = 0;
  std::uint8_t mtu = IBV_MTU_256;
  std::uint8_t traffic_class = 0;
};

// All that passes between two processes. The kinds are InfiniBand's REQ, REP, RTU, REJ, DREQ and DREP.
//
//   active    request --------------> passive      either side, later    disconnect ---->
//             <------ reply or reject                                    <-- disconnected
//             ready or reject ------>
struct message {
  enum class kind : std::uint8_t { request, reply, ready, reject, disconnect, disconnected };

  // Raise it with any change to this file.
  static constexpr std::uint32_t current_version = 1;
  static constexpr std::size_t max_private_data = 196;

  // The room for the program's data, which always arrives padded to this size.
  std::uint8_t private_data_size() const {
    switch (what) {
      case kind::request: return is_datagram != 0 ? 180 : 56;
      case kind::reply: return is_datagram != 0 ? 136 : max_private_data;
      case kind::reject: return is_datagram != 0 ? 136 : 148;
      default: return 0;
    }
  }

  // Tells whether the data fitted.
  [[nodiscard]] bool carry(void const *data, std::uint8_t size) {
    if (data == nullptr) return true;
    if (size > private_data_size()) return false;
    std::memcpy(private_data.data(), data, size);
    return true;
  }

  refusal nobody_listens() const {
    return is_datagram != 0 ? refusal::no_datagram_service : refusal::no_listener;
  }

  bool is_valid() const {
    return version == current_version && what <= kind::disconnected && is_datagram <= 1 &&
           (what == kind::reject) == (reason != refusal::none) && offer.qp_number <= terms::max_24_bits &&
           offer.first_psn <= terms::max_24_bits && offer.retry_count <= terms::max_retries &&
           offer.rnr_retry_count <= terms::max_retries && offer.mtu >= IBV_MTU_256 &&
           offer.mtu <= IBV_MTU_4096;
  }

  std::uint32_t version = current_version;
  kind what = kind::request;
  refusal reason = refusal::none;
  std::uint8_t is_datagram = 0;
  std::uint8_t unused = 0;
  // Chosen by the active side, and never used again on the same link.
  std::uint64_t connection = 0;
  std::uint16_t port_space = 0;
  std::uint16_t also_unused = 0;
  address source;
  address destination;
  terms offer;
  std::array<std::uint8_t, max_private_data> private_data{};
};
static_assert(std::has_unique_object_representations_v<message>, "padding would send stray bytes");

}  // namespace soft::cm
