#include "connect/address.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <netdb.h>
#include <verbena/event.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <thread>

#include "async/errors.h"

namespace verbena::detail {
namespace {

struct lookup {
  void run(host_and_port const &where, int flags) {
    addrinfo const hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo *list = nullptr;
    status = getaddrinfo(where.host.empty() ? nullptr : where.host.c_str(),
                         std::to_string(where.port).c_str(), &hints, &list);
    if (status != 0) return;
    for (auto const *each = list; each != nullptr; each = each->ai_next) found.emplace_back(*each->ai_addr);
    freeaddrinfo(list);
  }

  int status = 0;
  std::vector<socket_address> found;
  event done;
};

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

task<std::vector<socket_address>> resolve(host_and_port where, purpose use) {
  int const flags = use == purpose::listening ? AI_PASSIVE : 0;
  auto const search = std::make_shared<lookup>();
  search->run(where, flags | AI_NUMERICHOST);
  if (search->status != 0) {
    // getaddrinfo cannot be interrupted, so a cancelled caller leaves the thread to finish alone.
    std::thread([search, where, flags] {
      search->run(where, flags);
      search->done.set();
    }).detach();
    co_await search->done.wait();
  }
  if (search->status != 0)
    throw failure(errc::bad_address, "cannot find host {:?}: {}", where.host, gai_strerror(search->status));
  // The IPv6 wildcard takes IPv4 too.
  if (where.host.empty() && use == purpose::listening)
    std::ranges::sort(search->found, std::greater(), &socket_address::family);
  co_return std::move(search->found);
}

}  // namespace verbena::detail
