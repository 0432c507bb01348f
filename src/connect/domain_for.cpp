#include "base/file_descriptor.h"
#include "connect/cm_id.h"
#include "connect/setup.h"

namespace verbena {
namespace detail {
namespace {

// Our end of a route to the first of them that has one. Connecting a datagram socket sends nothing.
socket_address source_for(std::vector<socket_address> const &candidates) {
  for (auto address : candidates) {
    file_descriptor const probe(socket(address.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
    auto size = address.size();
    if (::connect(probe.get(), address.get(), size) == 0 &&
        getsockname(probe.get(), address.get(), &size) == 0)
      return address.without_port();
  }
  return candidates.front().without_port();
}

// Only RDMA CM knows which InfiniBand port has an IP address. A host that uses via::tcp may lack it.
std::shared_ptr<device> device_at(socket_address local, setup const &options) {
  try {
    cm_id const probe;
    if (rdma_bind_addr(probe.handle(), local.get()) == 0 && probe.handle()->verbs != nullptr)
      return options.device_on(probe.device_name(), probe.port_num());
  } catch (error const &) {  // NOLINT(bugprone-empty-catch)
  }
  return options.device_for(local);
}

}  // namespace
}  // namespace detail

std::shared_ptr<pd> domain_for(std::string_view address) {
  using namespace detail;
  auto const local = source_for(resolve_here(host_and_port::parse(address), purpose::connecting));
  return std::make_shared<pd>(device_at(local, setup(connection_options())));
}

}  // namespace verbena
