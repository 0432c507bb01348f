#pragma once

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <net/if.h>

#include <array>
#include <string>

// How the commands spell what verbs tells of a port.
namespace cli {

inline bool is_ethernet(ibv_port_attr const &port) { return port.link_layer == IBV_LINK_LAYER_ETHERNET; }
inline char const *link_layer_name(ibv_port_attr const &port) {
  return is_ethernet(port) ? "Ethernet" : "InfiniBand";
}
inline unsigned mtu_bytes(ibv_mtu mtu) { return 128U << mtu; }

inline char const *state_name(ibv_port_attr const &port) {
  switch (port.state) {
    case IBV_PORT_DOWN: return "down";
    case IBV_PORT_INIT: return "initializing";
    case IBV_PORT_ARMED: return "armed";
    case IBV_PORT_ACTIVE: return "active";
    case IBV_PORT_ACTIVE_DEFER: return "deferring";
    default: return "unknown";
  }
}

inline std::string gid_address(ibv_gid_entry const &entry) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET6, entry.gid.raw, text.data(), text.size());
}

inline char const *gid_type_name(ibv_gid_entry const &entry) {
  if (entry.gid_type == IBV_GID_TYPE_IB) return "InfiniBand";
  return entry.gid_type == IBV_GID_TYPE_ROCE_V1 ? "RoCE v1" : "RoCE v2";
}

// Empty if the GID belongs to no network interface.
inline std::string interface_name(ibv_gid_entry const &entry) {
  std::array<char, IF_NAMESIZE> name{};
  return if_indextoname(entry.ndev_ifindex, name.data()) != nullptr ? name.data() : "";
}

}  // namespace cli
