#pragma once

#include <infiniband/sa.h>
#include <infiniband/verbs.h>

#include <optional>
#include <vector>

#include "cm/address.h"

namespace soft::cm {

// The way from one of the host's addresses to another.
struct path {
  ibv_sa_path_rec record{};
  // Only a path over Ethernet has a routing header.
  std::optional<std::uint8_t> gid_index;
  bool is_roce_v2 = false;

  ibv_ah_attr address_vector() const;
};

// The device as every id shares it. Programs keep the context and the default domain for longer than any
// id, so neither is ever released.
class adapter {
 public:
  static constexpr std::uint8_t port_number = 1;

  adapter();

  ibv_context *context() const { return context_; }
  ibv_pd *default_domain();
  ibv_device_attr const &limits() const { return limits_; }
  bool is_up() const { return port().state == IBV_PORT_ACTIVE; }

  // The host's addresses lie in the first partition of which the port is a full member.
  std::uint16_t pkey_index() const;

  // Every address that some process's device could answer on.
  std::vector<host> const &hosts();
  // The address that a connection to `destination` starts from, if the device can reach that.
  std::optional<host> source_for(host const &destination);
  // Nothing, if the device does not answer on `from`.
  std::optional<path> find_path(host const &from, host const &to);

 private:
  ibv_port_attr port() const;
  bool is_ethernet() const { return port().link_layer == IBV_LINK_LAYER_ETHERNET; }
  std::vector<ibv_gid_entry> gids() const;
  bool is_on_host(host const &wanted);
  bool answers_on(host const &wanted);

  ibv_context *context_ = nullptr;
  ibv_pd *domain_ = nullptr;
  ibv_device_attr limits_{};
  std::vector<host> hosts_;
};

// Passes on the failure of a verb.
inline void verb(int status) { require(status == 0, status); }

template <class T>
T *verb(T *created) {
  require(created != nullptr, errno);
  return created;
}

}  // namespace soft::cm
