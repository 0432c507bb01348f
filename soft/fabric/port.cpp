#include "fabric/port.h"

#include <endian.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>

#include "os/failure.h"
#include "settings/fault_injector.h"

namespace soft {
namespace {

constexpr std::uint32_t infiniband_gid_slots = 8;
constexpr std::uint32_t infiniband_gids = 4;
constexpr std::uint32_t loopback_interface = 1;
constexpr std::array<std::uint8_t, 12> ipv4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

bool is_same(ibv_gid const &one, ibv_gid const &other) { return std::ranges::equal(one.raw, other.raw); }

ibv_gid link_local(port const &of, std::uint32_t index) {
  return {.global = {htobe64(std::uint64_t{0xfe80} << 48), htobe64(be64toh(of.guid()) + index)}};
}

std::optional<ibv_gid> gid_of(sockaddr const *address) {
  auto const family = address != nullptr ? address->sa_family : AF_UNSPEC;
  if (family == AF_INET) return ipv4_gid(reinterpret_cast<sockaddr_in const *>(address)->sin_addr.s_addr);
  if (family != AF_INET6) return std::nullopt;
  return std::bit_cast<ibv_gid>(reinterpret_cast<sockaddr_in6 const *>(address)->sin6_addr);
}

struct host_address {
  ibv_gid gid;
  std::uint32_t interface;
};

// With loopback last.
std::vector<host_address> read_host_addresses() {
  ifaddrs *first = nullptr;
  checked(getifaddrs(&first), "getifaddrs");
  std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> const owned(first, freeifaddrs);
  std::vector<host_address> found;
  for (unsigned const kind : {unsigned{IFF_UP}, unsigned{IFF_UP | IFF_LOOPBACK}}) {
    for (auto const *each = first; each != nullptr; each = each->ifa_next) {
      auto const address = gid_of(each->ifa_addr);
      if (address && (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == kind)
        found.push_back({*address, if_nametoindex(each->ifa_name)});
    }
  }
  return found;
}

// The host's addresses are the first device's, but for those that the others have.
std::vector<host_address> addresses_of(device_index device) {
  auto const own_gid = [](device_index other) { return ipv4_gid(own_ipv4_address(other)); };
  if (device != 0) return {{own_gid(device), loopback_interface}};
  // Never destroyed: verbs may be called during exit. The lock keeps a fork out of the first use.
  static std::vector<host_address> const *host = nullptr;
  std::unique_lock lock(fault_injector::mutex());
  if (host == nullptr) host = new std::vector(read_host_addresses());
  lock.unlock();
  auto left = *host;
  for (device_index other = 1; other < fault_injector::instance().devices(); ++other)
    std::erase_if(left, [&](host_address const &each) { return is_same(each.gid, own_gid(other)); });
  return left;
}

// As on a ConnectX: each address as RoCE v1 and then v2, and a link-local one first. Slots 2 and 3 stay
// empty, as after an address was removed, and so do the last ones.
std::vector<ibv_gid_entry> usual_roce_gids(port const &of) {
  std::vector<ibv_gid_entry> table;
  std::uint32_t next = 0;
  auto const add = [&](host_address const &address) {
    if (next + 2 >= addressing::roce_gid_slots) return;
    for (auto const type : {IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2})
      table.push_back({address.gid, next++, port::number, type, address.interface});
  };
  add({link_local(of, 0), loopback_interface});
  next += 2;
  std::ranges::for_each(addresses_of(of.device), add);
  return table;
}

// Each device's table, and then what it would be by itself: a peer need not have arranged its own as we did.
std::vector<shm::destination> known_gids() {
  std::vector<shm::destination> all;
  for (bool const is_usual : {false, true}) {
    for (port each; each.device < fault_injector::instance().devices() && (!is_usual || port::is_roce());
         ++each.device) {
      for (auto const &entry : is_usual ? usual_roce_gids(each) : each.gids()) {
        if (std::ranges::none_of(all, [&](auto const &known) { return is_same(known.gid, entry.gid); }))
          all.push_back({entry.gid, shm::destination::kind::device, each.device});
      }
    }
  }
  return all;
}

template <class Matches>
std::optional<ibv_gid_entry> first_gid(std::vector<ibv_gid_entry> const &table, Matches matches) {
  auto const found = std::ranges::find_if(table, matches);
  return found == table.end() ? std::nullopt : std::optional(*found);
}

}  // namespace

ibv_gid ipv4_gid(__be32 address) {
  ibv_gid made{};
  std::ranges::copy(ipv4_prefix, made.raw);
  std::memcpy(&made.raw[ipv4_prefix.size()], &address, sizeof address);
  return made;
}

bool is_ipv4(ibv_gid const &address) {
  return std::equal(ipv4_prefix.begin(), ipv4_prefix.end(), address.raw);
}

bool port::is_roce() { return fault_injector::instance().addressing().is_roce(); }

std::uint32_t port::gid_slots() { return is_roce() ? addressing::roce_gid_slots : infiniband_gid_slots; }

// A partitioned subnet leaves its hosts limited members of the default partition, to reach the manager.
std::uint16_t port::pkey(std::uint16_t index) {
  auto const asked = fault_injector::instance().addressing();
  if (!asked.partition || asked.is_roce()) return index == 0 ? 0xffff : 0;
  if (index == 0) return 0x7fff;
  return index == 1 ? *asked.partition : 0;
}

__be64 port::guid() const {
  return htobe64(std::uint64_t{own_vendor_id} << 40 | 0xfffe000001 | std::uint64_t{device} << 8);
}

std::vector<ibv_gid_entry> port::gids() const {
  auto const asked = fault_injector::instance().addressing();
  std::vector<ibv_gid_entry> table;
  if (auto const arranged = asked.arranged.find(device); arranged != asked.arranged.end()) {
    for (auto const &[index, each] : arranged->second) {
      table.push_back(
          {{}, index, number, each.is_v2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1, loopback_interface});
      std::ranges::copy(each.address, table.back().gid.raw);
    }
  } else if (asked.is_roce()) {
    table = usual_roce_gids(*this);
  } else {
    for (std::uint32_t index = 0; index < infiniband_gids; ++index)
      table.push_back({link_local(*this, index), index, number, IBV_GID_TYPE_IB});
  }
  return table;
}

std::optional<ibv_gid_entry> port::gid(std::uint32_t index) const {
  return first_gid(gids(), [&](ibv_gid_entry const &entry) { return entry.gid_index == index; });
}

std::optional<ibv_gid_entry> port::find_gid(ibv_gid const &wanted, std::uint32_t type) const {
  return first_gid(gids(), [&](ibv_gid_entry const &entry) {
    return is_same(entry.gid, wanted) && entry.gid_type == type;
  });
}

shm::destination port::resolve(ibv_ah_attr const &address) const {
  using kind = shm::destination::kind;
  require(address.port_num == number, "ah_attr.port_num is {}, and the device has only port 1",
          address.port_num);
  if (address.is_global == 0) {
    require(!is_roce(), "ah_attr.is_global is 0, and a RoCE port needs a routing header");
    if (address.dlid == 0 || address.dlid > fault_injector::instance().devices()) return {};
    return {.leads_to = kind::device, .device = static_cast<device_index>(address.dlid - 1)};
  }
  auto const source = gid(address.grh.sgid_index);
  require(source.has_value(), "ah_attr.grh.sgid_index is {}, an empty slot of the GID table",
          address.grh.sgid_index);
  if (is_ipv4(source->gid) != is_ipv4(address.grh.dgid)) return {.gid = address.grh.dgid};
  for (auto const &known : known_gids()) {
    if (is_same(known.gid, address.grh.dgid)) return known;
  }
  return {address.grh.dgid, kind::gid};
}

void publish_addresses(shm::header &own) {
  auto const all = known_gids();
  for (std::size_t index = 0; index < own.addresses.size(); ++index) {
    if (index < all.size()) own.addresses[index].publish(1, all[index]);
    if (index >= all.size() && own.addresses[index].value() != 0) own.addresses[index].withdraw();
  }
  own.begin_epoch();
}

bool arrives(shm::destination const &address, shm::header &at, device_index device) {
  using kind = shm::destination::kind;
  if (address.leads_to != kind::gid) return address.leads_to == kind::device && address.device == device;
  for (auto &row : at.addresses) {
    auto const known = row.read();
    if (!known || is_same(known->gid, address.gid)) return known && known->device == device;
  }
  return false;
}

}  // namespace soft
