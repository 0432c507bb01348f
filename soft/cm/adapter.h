#pragma once

#include <infiniband/sa.h>
#include <infiniband/verbs.h>

#include <optional>
#include <vector>

#include "cm/address.h"

namespace soft::cm {

class adapter;

// The way from one of our addresses to another of the fabric's.
struct path {
  ibv_sa_path_rec record{};
  adapter *device = nullptr;
  // Only a path over Ethernet has a routing header.
  std::optional<std::uint8_t> gid_index;
  bool is_roce_v2 = false;

  ibv_ah_attr address_vector() const;
};

// A device as every id shares it. Programs keep the context and the default domain for longer than any id, so
// neither is ever released.
class adapter {
 public:
  static constexpr std::uint8_t port_number = 1;

  explicit adapter(ibv_device *device);

  ibv_context *context() const { return context_; }
  ibv_pd *default_domain();
  ibv_device_attr const &limits() const { return limits_; }
  bool is_up() const { return port().state == IBV_PORT_ACTIVE; }
  bool is_ethernet() const { return port().link_layer == IBV_LINK_LAYER_ETHERNET; }
  // The host's addresses lie in the first partition of which the port is a full member.
  std::uint16_t pkey_index() const;
  std::vector<ibv_gid_entry> gids() const;

  // The address in its GID table that is most like `wanted`, if it has one of that family.
  std::optional<host> nearest(host const &wanted) const;
  // `far` is the device that has `to`. Nothing while either GID table is empty.
  std::optional<path> find_path(host const &from, host const &to, adapter const &far);

 private:
  ibv_port_attr port() const;

  ibv_context *context_;
  ibv_pd *domain_ = nullptr;
  ibv_device_attr limits_{};
};

// Passes on the failure of a verb, which has given its own reason.
inline void verb(int status) { require(status == 0, status, "a verb that it needs was refused"); }

template <class T>
T *verb(T *created) {
  verb(created != nullptr ? 0 : errno != 0 ? errno : EINVAL);
  return created;
}

}  // namespace soft::cm
