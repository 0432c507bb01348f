#include "device/gids.h"

#include <endian.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>

#include "device/hostility.h"
#include "device/port.h"
#include "os/failure.h"

namespace soft::port {
namespace {

constexpr std::uint32_t infiniband_gid_slots = 8;
constexpr std::uint32_t infiniband_gids = 4;
constexpr std::uint32_t loopback_interface = 1;
constexpr std::array<std::uint8_t, 12> ipv4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

bool is_same(ibv_gid const &one, ibv_gid const &other) { return std::ranges::equal(one.raw, other.raw); }

ibv_gid link_local(std::uint32_t index) {
  return {.global = {htobe64(std::uint64_t{0xfe80} << 48), htobe64(be64toh(guid()) + index)}};
}

std::optional<ibv_gid> gid_of(sockaddr const *address) {
  auto const family = address != nullptr ? address->sa_family : AF_UNSPEC;
  if (family == AF_INET) return ipv4_gid(reinterpret_cast<sockaddr_in const *>(address)->sin_addr.s_addr);
  if (family != AF_INET6) return std::nullopt;
  return std::bit_cast<ibv_gid>(reinterpret_cast<sockaddr_in6 const *>(address)->sin6_addr);
}

// As on a ConnectX: each address as RoCE v1 and then v2, and a link-local one first. Slots 2 and 3 stay
// empty, as after an address was removed, and so do the last ones.
std::vector<ibv_gid_entry> read_host_gids() {
  std::vector<ibv_gid_entry> table;
  std::uint32_t next = 0;
  auto const add = [&](ibv_gid const &address, std::uint32_t interface) {
    if (next + 2 >= addressing::roce_gid_slots) return;
    for (auto const type : {IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2})
      table.push_back({address, next++, number, type, interface});
  };
  add(link_local(0), loopback_interface);
  next += 2;

  ifaddrs *first = nullptr;
  checked(getifaddrs(&first));
  std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> const owned(first, freeifaddrs);
  for (unsigned const kind : {unsigned{IFF_UP}, unsigned{IFF_UP | IFF_LOOPBACK}}) {
    for (auto const *each = first; each != nullptr; each = each->ifa_next) {
      auto const address = gid_of(each->ifa_addr);
      if (address && (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == kind)
        add(*address, if_nametoindex(each->ifa_name));
    }
  }
  return table;
}

std::vector<ibv_gid_entry> const &host_gids() {
  // Never destroyed: verbs may be called during exit. The lock keeps a fork out of the first use.
  static std::vector<ibv_gid_entry> const *only = nullptr;
  std::scoped_lock const lock(hostility::mutex());
  if (only == nullptr) only = new std::vector(read_host_gids());
  return *only;
}

template <class Matches>
std::optional<ibv_gid_entry> first_gid(std::vector<ibv_gid_entry> const &table, Matches matches) {
  auto const found = std::ranges::find_if(table, matches);
  return found == table.end() ? std::nullopt : std::optional(*found);
}

}  // namespace

std::uint32_t gid_slots() { return is_roce() ? addressing::roce_gid_slots : infiniband_gid_slots; }

std::vector<ibv_gid_entry> gids() {
  auto const asked = hostility::instance().addressing();
  std::vector<ibv_gid_entry> table;
  if (asked.arranged) {
    for (auto const &[index, each] : *asked.arranged) {
      table.push_back(
          {{}, index, number, each.is_v2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1, loopback_interface});
      std::ranges::copy(each.address, table.back().gid.raw);
    }
  } else if (asked.is_roce()) {
    table = host_gids();
  } else {
    for (std::uint32_t index = 0; index < infiniband_gids; ++index)
      table.push_back({link_local(index), index, number, IBV_GID_TYPE_IB});
  }
  return table;
}

std::optional<ibv_gid_entry> gid(std::uint32_t index) {
  return first_gid(gids(), [&](ibv_gid_entry const &entry) { return entry.gid_index == index; });
}

std::optional<ibv_gid_entry> find_gid(ibv_gid const &wanted, std::uint32_t type) {
  return first_gid(gids(), [&](ibv_gid_entry const &entry) {
    return is_same(entry.gid, wanted) && entry.gid_type == type;
  });
}

ibv_gid ipv4_gid(__be32 address) {
  ibv_gid made{};
  std::ranges::copy(ipv4_prefix, made.raw);
  std::memcpy(&made.raw[ipv4_prefix.size()], &address, sizeof address);
  return made;
}

bool is_ipv4(ibv_gid const &address) {
  return std::equal(ipv4_prefix.begin(), ipv4_prefix.end(), address.raw);
}

bool can_send_with(ibv_ah_attr const &address) {
  return address.port_num == number &&
         (address.is_global != 0 ? gid(address.grh.sgid_index).has_value() : !is_roce());
}

bool is_addressed_by(ibv_ah_attr const &address) {
  if (address.is_global == 0) return address.dlid == lid();
  auto const source = gid(address.grh.sgid_index);
  if (!source || is_ipv4(source->gid) != is_ipv4(address.grh.dgid)) return false;
  auto const is_destination = [&](ibv_gid_entry const &entry) {
    return is_same(entry.gid, address.grh.dgid);
  };
  // A peer need not have arranged its table as we did.
  return first_gid(gids(), is_destination) || (is_roce() && first_gid(host_gids(), is_destination));
}

}  // namespace soft::port
