#include "verbs/gid.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>
#include <utility>

#include "base/errors.h"

namespace verbena::detail {

ibv_gid_entry gid_at(device const &port, int index) {
  for (auto const &entry : port.gids()) {
    if (std::cmp_equal(entry.gid_index, index)) return entry;
  }
  throw failure(errno_code(EINVAL),
                "GID index {} is empty on port {} of {}: choose another with qp_options::gid_index", index,
                port.port_num(), port.name());
}

std::optional<ibv_gid_entry> matching_gid(std::vector<ibv_gid_entry> table, ibv_gid const &address) {
  std::erase_if(table, [&](ibv_gid_entry const &entry) {
    return entry.gid_type == IBV_GID_TYPE_IB || !std::ranges::equal(entry.gid.raw, address.raw);
  });
  return best_gid(table, true);
}

std::optional<ibv_gid_entry> best_gid(std::span<ibv_gid_entry const> table, bool prefer_ipv4) {
  if (table.empty()) return std::nullopt;
  return std::ranges::min(table, {}, [&](ibv_gid_entry const &entry) {
    return std::tuple(entry.gid_type != IBV_GID_TYPE_ROCE_V2, is_link_local(entry.gid),
                      is_ipv4(entry.gid) != prefer_ipv4, entry.gid_index);
  });
}

int choose_gid_index(device const &port, ibv_gid const &address) {
  auto const table = port.gids();
  auto chosen = matching_gid(table, address);
  if (!chosen) chosen = best_gid(table, is_ipv4(address));
  if (chosen) return static_cast<int>(chosen->gid_index);
  throw failure(errc::port_down, "port {} of {} has no GID: give its network interface an address",
                port.port_num(), port.name());
}

std::string gid_text(ibv_gid const &gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET6, gid.raw, text.data(), text.size());
}

}  // namespace verbena::detail
