#pragma once

#include <infiniband/verbs.h>
#include <netinet/in.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace verbena::detail {

// An address as people type it.
struct host_and_port {
  // Throws errc::bad_address, with the expected form.
  static host_and_port parse(std::string_view text);

  std::string host;  // empty for ":port"
  std::uint16_t port = 0;
};

// An IPv4 or IPv6 address with a port.
class socket_address {
 public:
  socket_address() = default;
  explicit socket_address(sockaddr const &native);
  // The address that a RoCE GID stands for.
  socket_address(ibv_gid_entry const &entry, std::uint16_t port);

  sockaddr *get() { return reinterpret_cast<sockaddr *>(&storage_); }
  sockaddr const *get() const { return reinterpret_cast<sockaddr const *>(&storage_); }
  socklen_t size() const { return family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6); }

  int family() const { return storage_.sin6_family; }
  std::uint16_t port() const { return ntohs(storage_.sin6_port); }
  socket_address without_port() const;
  // In 127.0.0.0/8, or ::1.
  bool is_loopback() const;
  bool is_wildcard() const;
  // The GID that RoCE gives this address.
  ibv_gid as_gid() const;
  std::string text() const;

 private:
  sockaddr_in6 storage_{.sin6_family = AF_INET6};
};

}  // namespace verbena::detail
