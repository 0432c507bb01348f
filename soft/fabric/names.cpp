#include "fabric/names.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/un.h>

#include <cstddef>
#include <fstream>

#include "os/failure.h"

namespace soft {
namespace {

// Calls bind or connect. The `expected` error gives no socket, and any other is thrown.
descriptor open_named(decltype(&connect) attach, std::string const &name, int type, int expected) {
  descriptor opened(checked(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
  sockaddr_un address{.sun_family = AF_UNIX};
  auto const length =
      offsetof(sockaddr_un, sun_path) + 1 + name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  if (attach(opened.get(), reinterpret_cast<sockaddr *>(&address), static_cast<socklen_t>(length)) == 0)
    return opened;
  require(errno == expected, errno);
  return descriptor();
}

}  // namespace

names::names(std::string_view fabric) : prefix_(fmt::format("verbena/{}/{}/", geteuid(), fabric)) {}

descriptor names::claim(std::string_view name, int type) const {
  return open_named(bind, prefix_ + std::string(name), type, EADDRINUSE);
}

descriptor names::dial(std::string_view name, int type) const {
  return open_named(connect, prefix_ + std::string(name), type, ECONNREFUSED);
}

std::vector<std::string> names::list(std::string_view beginning) const {
  auto const wanted = fmt::format(" @{}{}", prefix_, beginning);
  std::vector<std::string> rests;
  std::ifstream sockets("/proc/thread-self/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    if (auto const at = line.find(wanted); at != std::string::npos)
      rests.push_back(line.substr(at + wanted.size()));
  }
  return rests;
}

std::optional<ucred> same_user(descriptor const &socket) {
  ucred other{};
  socklen_t size = sizeof other;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &other, &size) != 0 || other.uid != geteuid())
    return std::nullopt;
  return other;
}

bool has_hung_up(descriptor const &socket) {
  pollfd state{socket.get(), POLLRDHUP, 0};
  return poll(&state, 1, 0) == 1;
}

}  // namespace soft
