#pragma once

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string>

#include "os/failure.h"

namespace soft::cm {

// An IP address, spelled as RoCE spells it in a GID: an IPv4 one is mapped into IPv6.
class host {
 public:
  host() = default;
  explicit host(in6_addr const &address) { std::memcpy(bytes_.data(), &address, sizeof address); }
  explicit host(ibv_gid const &gid) { std::memcpy(bytes_.data(), &gid, sizeof gid); }
  explicit host(in_addr address) {
    bytes_[10] = bytes_[11] = 0xff;
    std::memcpy(&bytes_[12], &address, sizeof address);
  }

  static host any_v4() { return host(in_addr{}); }
  static host any_v6() { return {}; }

  bool operator==(host const &) const = default;

  bool is_v4() const { return std::equal(bytes_.begin(), bytes_.begin() + 12, any_v4().bytes_.begin()); }
  bool is_link_local() const { return bytes_[0] == 0xfe && (bytes_[1] & 0xc0) == 0x80; }
  bool is_multicast() const { return is_v4() ? (bytes_[12] & 0xf0) == 0xe0 : bytes_[0] == 0xff; }
  bool is_loopback() const {
    return is_v4() ? bytes_[12] == IN_LOOPBACKNET : *this == host(in6addr_loopback);
  }

  // The kernel's CM ties a loopback address to no device, and treats it as it does the zero address.
  bool is_wildcard() const { return *this == any() || is_loopback(); }

  // Those of the same family.
  host any() const { return is_v4() ? any_v4() : any_v6(); }
  host loopback() const { return is_v4() ? host(in_addr{htonl(INADDR_LOOPBACK)}) : host(in6addr_loopback); }

  in_addr v4() const { return tail<in_addr>(); }
  in6_addr v6() const { return tail<in6_addr>(); }
  ibv_gid gid() const { return tail<ibv_gid>(); }

  std::string text() const {
    std::array<char, INET6_ADDRSTRLEN> buffer{};
    if (is_v4()) return inet_ntop(AF_INET, &bytes_[12], buffer.data(), buffer.size());
    return inet_ntop(AF_INET6, bytes_.data(), buffer.data(), buffer.size());
  }

 private:
  template <class T>
  T tail() const {
    T value;
    std::memcpy(&value, &bytes_[bytes_.size() - sizeof value], sizeof value);
    return value;
  }

  std::array<std::uint8_t, 16> bytes_{};
};

struct address {
  static address from(sockaddr const *given) {
    require(given != nullptr, "the address is null");
    if (given->sa_family == AF_INET) {
      auto const *v4 = reinterpret_cast<sockaddr_in const *>(given);
      return {cm::host(v4->sin_addr), ntohs(v4->sin_port)};
    }
    require(given->sa_family == AF_INET6, "sa_family is {}, and must be AF_INET or AF_INET6",
            given->sa_family);
    auto const *v6 = reinterpret_cast<sockaddr_in6 const *>(given);
    return {.host = cm::host(v6->sin6_addr), .port = ntohs(v6->sin6_port), .scope = v6->sin6_scope_id};
  }

  void store(sockaddr_storage &into) const {
    sockaddr_in const v4{AF_INET, htons(port), host.v4()};
    sockaddr_in6 const v6{AF_INET6, htons(port), 0, host.v6(), scope};
    into = {};
    if (host.is_v4()) {
      std::memcpy(&into, &v4, sizeof v4);
    } else {
      std::memcpy(&into, &v6, sizeof v6);
    }
  }

  cm::host host;
  std::uint16_t port = 0;
  std::uint16_t unused = 0;  // Padding would send stray bytes.
  std::uint32_t scope = 0;
};

}  // namespace soft::cm
