#include "connect/resolve.h"

#include <netdb.h>
#include <verbena/event.h>

#include <algorithm>
#include <thread>

#include "base/errors.h"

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

}  // namespace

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
