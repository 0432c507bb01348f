#include "connect/address.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "base/errors.h"
#include "verbs/gid.h"

namespace verbena::detail {
namespace {

bool is_host_character(char each) {
  return each > ' ' && each < 0x7f && each != '[' && each != ']' && each != '/';
}

}  // namespace

host_and_port host_and_port::parse(std::string_view text) {
  auto const refuse = [&](char const *why) {
    return failure(errc::bad_address, "{:?} is not an address: {}; write host:port, [ipv6]:port or :port",
                   text, why);
  };
  auto const colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']')) throw refuse("it has no port");
  auto host = text.substr(0, colon);
  auto const digits = text.substr(colon + 1);

  host_and_port parsed;
  auto const [end, problem] = std::from_chars(digits.data(), digits.data() + digits.size(), parsed.port);
  if (problem != std::errc() || end != digits.data() + digits.size())
    throw refuse("its port is not a number from 0 to 65535");

  bool const bracketed = host.size() > 2 && host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (!std::ranges::all_of(host, is_host_character))
    throw refuse("its host has a character that no host has");
  if (bracketed != (host.find(':') != std::string_view::npos))
    throw refuse("brackets go around an IPv6 address, and nothing else");
  parsed.host = host;
  return parsed;
}

socket_address::socket_address(sockaddr const &native) {
  std::memcpy(&storage_, &native, native.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
}

socket_address::socket_address(ibv_gid_entry const &entry, std::uint16_t port) {
  auto const host = std::bit_cast<in6_addr>(entry.gid);
  if (is_ipv4(entry.gid)) {
    sockaddr_in const four{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {host.s6_addr32[3]}};
    std::memcpy(&storage_, &four, sizeof four);
  } else {
    storage_ = {.sin6_family = AF_INET6,
                .sin6_port = htons(port),
                .sin6_addr = host,
                .sin6_scope_id = is_link_local(entry.gid) ? entry.ndev_ifindex : 0};
  }
}

socket_address socket_address::without_port() const {
  auto copy = *this;
  copy.storage_.sin6_port = 0;
  return copy;
}

bool socket_address::is_loopback() const {
  auto const host = std::bit_cast<in6_addr>(as_gid());
  return IN6_IS_ADDR_V4MAPPED(&host) ? host.s6_addr[12] == IN_LOOPBACKNET : IN6_IS_ADDR_LOOPBACK(&host);
}

bool socket_address::is_wildcard() const {
  auto const host = std::bit_cast<in6_addr>(as_gid());
  return IN6_IS_ADDR_V4MAPPED(&host) ? host.s6_addr32[3] == 0 : IN6_IS_ADDR_UNSPECIFIED(&host);
}

ibv_gid socket_address::as_gid() const {
  if (family() == AF_INET6) return std::bit_cast<ibv_gid>(storage_.sin6_addr);
  sockaddr_in four{};
  std::memcpy(&four, &storage_, sizeof four);
  ibv_gid mapped{};
  mapped.raw[10] = mapped.raw[11] = 0xff;
  std::memcpy(&mapped.raw[12], &four.sin_addr, sizeof four.sin_addr);
  return mapped;
}

std::string socket_address::text() const {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(get(), size(), host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return family() == AF_INET6 ? fmt::format("[{}]:{}", host.data(), port())
                              : fmt::format("{}:{}", host.data(), port());
}

}  // namespace verbena::detail
