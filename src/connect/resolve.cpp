#include "connect/resolve.h"

#include <netdb.h>
#include <verbena/event.h>

#include <algorithm>
#include <thread>

#include "base/errors.h"

namespace verbena::detail {
namespace {

struct lookup {
  void run(int flags = 0) {
    addrinfo const hints{.ai_flags = flags | AI_NUMERICSERV | (use == purpose::listening ? AI_PASSIVE : 0),
                         .ai_socktype = SOCK_STREAM};
    addrinfo *list = nullptr;
    status = getaddrinfo(where.host.empty() ? nullptr : where.host.c_str(),
                         std::to_string(where.port).c_str(), &hints, &list);
    if (status != 0) return;
    for (auto const *each = list; each != nullptr; each = each->ai_next) found.emplace_back(*each->ai_addr);
    freeaddrinfo(list);
  }

  std::vector<socket_address> take() {
    if (status != 0)
      throw failure(errc::bad_address, "cannot find host {:?}: {}", where.host, gai_strerror(status));
    // The IPv6 wildcard takes IPv4 too.
    if (where.host.empty() && use == purpose::listening)
      std::ranges::sort(found, std::greater(), &socket_address::family);
    return std::move(found);
  }

  host_and_port where;
  purpose use;
  int status = 0;
  std::vector<socket_address> found;
};

}  // namespace

task<std::vector<socket_address>> resolve(host_and_port where, purpose use) {
  auto const search = std::make_shared<lookup>(lookup{std::move(where), use});
  search->run(AI_NUMERICHOST);
  if (search->status != 0) {
    auto const done = std::make_shared<event>();
    // getaddrinfo cannot be interrupted, so a cancelled caller leaves the thread to finish alone.
    std::thread([search, done] {
      search->run();
      done->set();
    }).detach();
    co_await done->wait();
  }
  co_return search->take();
}

std::vector<socket_address> resolve_here(host_and_port const &where, purpose use) {
  lookup search{where, use};
  search.run();
  return search.take();
}

}  // namespace verbena::detail
