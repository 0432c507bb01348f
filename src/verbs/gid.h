#pragma once

#include <netinet/in.h>
#include <verbena/device.h>

#include <bit>
#include <optional>
#include <span>
#include <string>

namespace verbena::detail {

inline bool is_ipv4(ibv_gid const &gid) {
  auto const address = std::bit_cast<in6_addr>(gid);
  return IN6_IS_ADDR_V4MAPPED(&address);
}

inline bool is_link_local(ibv_gid const &gid) {
  auto const address = std::bit_cast<in6_addr>(gid);
  return IN6_IS_ADDR_LINKLOCAL(&address);
}

// Throws if that slot is empty.
ibv_gid_entry gid_at(device const &port, int index);

// The entry that is this IP address (IPv4 as ::ffff:a.b.c.d), RoCE v2 before v1.
std::optional<ibv_gid_entry> matching_gid(std::vector<ibv_gid_entry> table, ibv_gid const &address);

// The likeliest to reach a peer: RoCE v2 before v1, the given family first, link-local last.
std::optional<ibv_gid_entry> best_gid(std::span<ibv_gid_entry const> table, bool prefer_ipv4);

// The entry that is this address, or else the best of its family. Throws if the port has none.
int choose_gid_index(device const &port, ibv_gid const &address);

std::string gid_text(ibv_gid const &gid);

}  // namespace verbena::detail
