#include "check/trace/show.h"

#include <fmt/format.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>

#include <array>

namespace soft::trace {

std::string show(sockaddr *address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (address == nullptr ||
      getnameinfo(address, address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
                  host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV) != 0)
    return show_address(address);
  return fmt::format("{{{} port {}}}", host.data(), port.data());
}

std::string show(rdma_conn_param *terms) {
  if (terms == nullptr) return show_address(terms);
  return fmt::format(
      "{{private_data_len={} responder_resources={} initiator_depth={} retry_count={} rnr_retry_count={}}}",
      terms->private_data_len, terms->responder_resources, terms->initiator_depth, terms->retry_count,
      terms->rnr_retry_count);
}

std::string show_output(rdma_cm_event **event) {
  auto const &read = **event;
  return fmt::format("&{} {{{} id={} status={}}}", show(*event), rdma_event_str(read.event), show(read.id),
                     read.status);
}

}  // namespace soft::trace
