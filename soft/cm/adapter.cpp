#include "cm/adapter.h"

#include <tuple>

namespace soft::cm {
namespace {

// What the kernel puts in a RoCE path. A QP then waits 4.096 us * 2^17 for an acknowledgement.
constexpr std::uint8_t packet_life_time = 16;
constexpr std::uint8_t hop_limit = 64;
constexpr std::uint8_t exactly = 2;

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

adapter::adapter(ibv_device *device) : context_(verb(ibv_open_device(device))) {
  if (int const status = ibv_query_device(context_, &limits_); status != 0) {
    ibv_close_device(context_);
    verb(status);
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
    checked(ibv_query_pkey(context_, port_number, index, &pkey), "ibv_query_pkey");
    if ((ntohs(pkey) & full_member) != 0) return index;
  }
}

std::vector<ibv_gid_entry> adapter::gids() const {
  std::vector<ibv_gid_entry> table(static_cast<std::size_t>(port().gid_tbl_len));
  auto const count = ibv_query_gid_table(context_, table.data(), table.size(), 0);
  if (count < 0) verb(static_cast<int>(-count));
  table.resize(static_cast<std::size_t>(count));
  return table;
}

std::optional<host> adapter::nearest(host const &wanted) const {
  auto const table = gids();
  if (table.empty()) return std::nullopt;
  host const found(best_gid(table, wanted).gid);
  return found.is_v4() == wanted.is_v4() ? std::optional(found) : std::nullopt;
}

std::optional<path> adapter::find_path(host const &from, host const &to, adapter const &far) {
  auto const table = gids();
  auto const far_table = &far == this ? table : far.gids();
  if (table.empty() || far_table.empty()) return std::nullopt;
  auto const link = port();
  path found{{.dgid = far_table.front().gid,
              .sgid = table.front().gid,
              .dlid = htons(far.port().lid),
              .slid = htons(link.lid),
              .reversible = 1,
              .numb_path = 1,
              .mtu_selector = exactly,
              .mtu = static_cast<std::uint8_t>(link.active_mtu),
              .packet_life_time_selector = exactly,
              .packet_life_time = packet_life_time},
             this};
  checked(ibv_query_pkey(context_, port_number, pkey_index(), &found.record.pkey), "ibv_query_pkey");
  if (link.link_layer == IBV_LINK_LAYER_ETHERNET) {
    auto const &source = best_gid(table, from);
    found.gid_index = static_cast<std::uint8_t>(source.gid_index);
    found.is_roce_v2 = source.gid_type == IBV_GID_TYPE_ROCE_V2;
    found.record.sgid = source.gid;
    found.record.dgid = to.is_loopback() ? best_gid(far_table, to).gid : to.gid();
    found.record.hop_limit = hop_limit;
  }
  return found;
}

}  // namespace soft::cm
