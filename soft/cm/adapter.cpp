#include "cm/adapter.h"

#include <ifaddrs.h>

#include <memory>
#include <tuple>

namespace soft::cm {
namespace {

// What the kernel puts in a RoCE path. A QP then waits 4.096 us * 2^17 for an acknowledgement.
constexpr std::uint8_t packet_life_time = 16;
constexpr std::uint8_t hop_limit = 64;
constexpr std::uint8_t exactly = 2;

std::vector<host> interface_addresses() {
  ifaddrs *first = nullptr;
  checked(getifaddrs(&first));
  std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> const list(first, freeifaddrs);
  std::vector<host> found;
  for (auto const *each = first; each != nullptr; each = each->ifa_next) {
    auto const family = each->ifa_addr != nullptr ? each->ifa_addr->sa_family : AF_UNSPEC;
    if (family == AF_INET || family == AF_INET6) found.push_back(address::from(each->ifa_addr).host);
  }
  return found;
}

// The table need not have an entry for a loopback address, which then takes the one most like it.
ibv_gid_entry const &best_gid(std::vector<ibv_gid_entry> const &table, host const &wanted) {
  return *std::ranges::max_element(table, {}, [&](ibv_gid_entry const &entry) {
    host const own(entry.gid);
    return std::tuple(own == wanted, own.is_v4() == wanted.is_v4(), entry.gid_type == IBV_GID_TYPE_ROCE_V2,
                      !own.is_link_local());
  });
}

}  // namespace

ibv_ah_attr path::address_vector() const {
  ibv_ah_attr vector{.dlid = ntohs(record.dlid), .port_num = adapter::port_number};
  if (gid_index) {
    vector.is_global = 1;
    vector.grh = {record.dgid, 0, *gid_index, record.hop_limit, record.traffic_class};
  }
  return vector;
}

adapter::adapter() {
  std::unique_ptr<ibv_device *, decltype(&ibv_free_device_list)> const list(
      verb(ibv_get_device_list(nullptr)), ibv_free_device_list);
  require(*list != nullptr, ENODEV);
  context_ = verb(ibv_open_device(*list));
  if (int const status = ibv_query_device(context_, &limits_); status != 0) {
    ibv_close_device(context_);
    fail(status);
  }
}

ibv_pd *adapter::default_domain() {
  if (domain_ == nullptr) domain_ = verb(ibv_alloc_pd(context_));
  return domain_;
}

ibv_port_attr adapter::port() const {
  ibv_port_attr attributes{};
  verb(ibv_query_port(context_, port_number, &attributes));
  return attributes;
}

std::uint16_t adapter::pkey_index() const {
  constexpr std::uint16_t full_member = 0x8000;
  for (std::uint16_t index = 0;; ++index) {
    __be16 pkey = 0;
    checked(ibv_query_pkey(context_, port_number, index, &pkey));
    if ((ntohs(pkey) & full_member) != 0) return index;
  }
}

std::vector<ibv_gid_entry> adapter::gids() const {
  std::vector<ibv_gid_entry> table(static_cast<std::size_t>(port().gid_tbl_len));
  auto const count = ibv_query_gid_table(context_, table.data(), table.size(), 0);
  require(count >= 0, static_cast<int>(-count));
  table.resize(static_cast<std::size_t>(count));
  return table;
}

std::vector<host> const &adapter::hosts() {
  hosts_ = interface_addresses();
  if (!is_ethernet()) return hosts_;
  for (auto const &entry : gids()) {
    if (std::ranges::count(hosts_, host(entry.gid)) == 0) hosts_.emplace_back(entry.gid);
  }
  return hosts_;
}

bool adapter::is_on_host(host const &wanted) {
  // Listing the interfaces takes longer than making a connection, so the last list is tried first.
  return std::ranges::count(hosts_, wanted) != 0 || std::ranges::count(hosts(), wanted) != 0;
}

bool adapter::answers_on(host const &wanted) {
  if (wanted.is_loopback()) return true;
  if (!is_ethernet()) return is_on_host(wanted);
  return std::ranges::any_of(gids(), [&](ibv_gid_entry const &entry) { return host(entry.gid) == wanted; });
}

std::optional<host> adapter::source_for(host const &destination) {
  if (answers_on(destination)) return destination;
  if (destination.is_multicast()) {
    auto const all = hosts();
    auto const routable = std::ranges::find_if(all, [&](host const &own) {
      return own.is_v4() == destination.is_v4() && !own.is_loopback() && !own.is_link_local() &&
             answers_on(own);
    });
    return routable != all.end() ? *routable : destination.loopback();
  }
  // A GID table that was arranged may lack an address that another process's has.
  auto const table = gids();
  if (table.empty() || !is_on_host(destination)) return std::nullopt;
  host const nearest(best_gid(table, destination).gid);
  return nearest.is_v4() == destination.is_v4() ? std::optional(nearest) : std::nullopt;
}

std::optional<path> adapter::find_path(host const &from, host const &to) {
  auto const table = gids();
  if (table.empty() || !answers_on(from)) return std::nullopt;
  auto const link = port();
  path found{{.dgid = table.front().gid,
              .sgid = table.front().gid,
              .dlid = htons(link.lid),
              .slid = htons(link.lid),
              .reversible = 1,
              .numb_path = 1,
              .mtu_selector = exactly,
              .mtu = static_cast<std::uint8_t>(link.active_mtu),
              .packet_life_time_selector = exactly,
              .packet_life_time = packet_life_time}};
  checked(ibv_query_pkey(context_, port_number, pkey_index(), &found.record.pkey));
  if (link.link_layer == IBV_LINK_LAYER_ETHERNET) {
    auto const &source = best_gid(table, from);
    found.gid_index = static_cast<std::uint8_t>(source.gid_index);
    found.is_roce_v2 = source.gid_type == IBV_GID_TYPE_ROCE_V2;
    found.record.sgid = source.gid;
    found.record.dgid = to.is_loopback() ? best_gid(table, to).gid : to.gid();
    found.record.hop_limit = hop_limit;
  }
  return found;
}

}  // namespace soft::cm
