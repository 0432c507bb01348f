#pragma once

#include <vector>

#include "shm/layout.h"

namespace soft {

ibv_gid ipv4_gid(__be32 address);
bool is_ipv4(ibv_gid const &address);

// The addresses of a device's one port. Every process on a fabric sees the same devices.
struct port {
  static constexpr std::uint8_t number = 1;

  static bool is_roce();
  static std::uint32_t gid_slots();
  static std::uint16_t pkey_slots() { return is_roce() ? 1 : 128; }
  // An empty slot holds 0.
  static std::uint16_t pkey(std::uint16_t index);
  // Two limited members of a partition cannot talk.
  static bool can_talk(std::uint16_t one, std::uint16_t other) {
    constexpr std::uint16_t partition = 0x7fff;
    return (one & partition) != 0 && ((one ^ other) & partition) == 0 && (one | other) > partition;
  }
  static std::uint32_t bytes_of(ibv_mtu mtu) { return 128U << mtu; }

  __be64 guid() const;
  // 0 on RoCE.
  std::uint16_t lid() const { return is_roce() ? 0 : device + 1; }

  // The slots that are not empty, in order.
  std::vector<ibv_gid_entry> gids() const;
  // Nothing for an empty slot.
  std::optional<ibv_gid_entry> gid(std::uint32_t index) const;
  std::optional<ibv_gid_entry> find_gid(ibv_gid const &wanted, std::uint32_t type) const;

  // Fails unless packets can be sent with this address.
  shm::destination resolve(ibv_ah_attr const &address) const;

  device_index device = 0;
};

// Shows peers the GIDs that this process answers on.
void publish_addresses(shm::header &own);
// Whether packets for `address` arrive at that device of that process.
bool arrives(shm::destination const &address, shm::header &at, device_index device);

}  // namespace soft
