#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <vector>

// The port's GID table, and where an address leads.
namespace soft::port {

std::uint32_t gid_slots();

// The slots that are not empty, in order.
std::vector<ibv_gid_entry> gids();

// Nothing for an empty slot.
std::optional<ibv_gid_entry> gid(std::uint32_t index);
std::optional<ibv_gid_entry> find_gid(ibv_gid const &wanted, std::uint32_t type);

ibv_gid ipv4_gid(__be32 address);
bool is_ipv4(ibv_gid const &address);

// Whether packets can be sent with this address, and whether they then arrive here.
bool can_send_with(ibv_ah_attr const &address);
bool is_addressed_by(ibv_ah_attr const &address);

}  // namespace soft::port
