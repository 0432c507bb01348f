#pragma once

#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <verbena/task.h>

#include <string>
#include <string_view>
#include <vector>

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

  sockaddr *get() { return reinterpret_cast<sockaddr *>(&storage_); }
  sockaddr const *get() const { return reinterpret_cast<sockaddr const *>(&storage_); }
  socklen_t size() const { return family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6); }

  int family() const { return storage_.sin6_family; }
  std::uint16_t port() const { return ntohs(storage_.sin6_port); }
  // The GID that RoCE gives this address.
  ibv_gid as_gid() const;
  std::string text() const;

 private:
  sockaddr_in6 storage_{.sin6_family = AF_INET6};
};

enum class purpose : std::uint8_t { connecting, listening };

// At least one address. Looking up a name happens on a thread, so the loop goes on meanwhile.
task<std::vector<socket_address>> resolve(host_and_port where, purpose use);

}  // namespace verbena::detail
