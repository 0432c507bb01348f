#include "connect/cm_route.h"

#include <limits>

#include "base/errors.h"
#include "verbs/gid.h"

namespace verbena::detail {
namespace {

// The code may be the peer's.
std::uint32_t bytes_in(int mtu_code) {
  return bytes_of(static_cast<ibv_mtu>(std::clamp<int>(mtu_code, IBV_MTU_256, IBV_MTU_4096)));
}

bool is_roce(device const &port) { return port.port_attributes().link_layer == IBV_LINK_LAYER_ETHERNET; }

// The address of the chosen port that is most like `wanted`. An InfiniBand port's GIDs tell of none.
std::optional<socket_address> own_address(socket_address const &wanted, setup const &options) {
  auto const port = options.device_for(wanted);
  if (!is_roce(*port)) return std::nullopt;
  return socket_address(gid_at(*port, options.gid_index_for(*port, wanted)), wanted.port());
}

int timeout_ms(setup const &options) {
  return static_cast<int>(
      std::clamp<std::int64_t>(options.timeout.count(), 1, std::numeric_limits<int>::max()));
}

task<std::unique_ptr<cm_id>> find_port(socket_address peer, bool binds_source, setup const &options) {
  auto id = std::make_unique<cm_id>();
  auto source = binds_source ? own_address(peer.without_port(), options) : std::nullopt;
  if (source && source->family() != peer.family()) {
    throw system_failure(EAFNOSUPPORT, "cannot reach {} from the chosen GID, {}", peer.text(),
                         gid_text(source->as_gid()));
  }
  if (rdma_resolve_addr(id->handle(), source ? source->get() : nullptr, peer.get(), timeout_ms(options)) !=
      0) {
    int const number = errno;
    throw system_failure(number, "no RDMA device has a route to {}", peer.text());
  }
  co_await id->expect(RDMA_CM_EVENT_ADDR_RESOLVED, peer);
  co_return id;
}

ibv_qp_attr attributes_for(cm_id const &id, ibv_qp_state state) {
  ibv_qp_attr attributes{.qp_state = state};
  int mask = 0;
  checked(rdma_init_qp_attr(id.handle(), &attributes, &mask),
          "get the route from RDMA CM (the peer may have left)");
  return attributes;
}

}  // namespace

socket_address without_loopback(socket_address const &address, setup const &options) {
  if (!address.is_loopback() && !address.is_wildcard()) return address;
  return own_address(address, options).value_or(address);
}

task<std::unique_ptr<cm_id>> find_route(socket_address peer, setup const &options) {
  bool const has_gid = options.queues.gid_index.has_value();
  auto id = co_await find_port(peer, has_gid, options);
  // The routing table knows best, unless it leads through another port than the one that was chosen.
  if (!has_gid && !options.allows(id->device_name(), id->port_num()))
    id = co_await find_port(peer, true, options);
  check_port(*id, options);
  id->set_traffic_class(options.queues.traffic_class);
  checked(rdma_resolve_route(id->handle(), timeout_ms(options)), "resolve a route with RDMA CM");
  co_await id->expect(RDMA_CM_EVENT_ROUTE_RESOLVED, peer);
  co_return id;
}

void check_port(cm_id const &id, setup const &options) {
  if (options.allows(id.device_name(), id.port_num())) return;
  throw failure(errc::no_device, "{} is on port {} of {}, and the options choose another",
                id.local_address().text(), id.port_num(), id.device_name());
}

std::uint32_t adopt_route(negotiation &ours, cm_id const &id) {
  auto const receiving = attributes_for(id, IBV_QPS_RTR);
  auto const &ends = id.handle()->route.addr.addr.ibaddr;
  auto vector = receiving.ah_attr;
  if (auto const chosen = ours.pair().options().gid_index) {
    auto const gid = gid_at(ours.port(), *chosen).gid;
    // The peer would drop packets from any other address.
    if (is_roce(ours.port()) && !std::ranges::equal(gid.raw, ends.sgid.raw)) {
      throw failure(errno_code(EINVAL), "qp_options::gid_index {} is {}, and this connection's address is {}",
                    *chosen, gid_text(gid), gid_text(ends.sgid));
    }
    vector.grh.sgid_index = static_cast<std::uint8_t>(*chosen);
  }
  ours.way.peer = {vector.dlid, receiving.dest_qp_num, receiving.rq_psn,
                   vector.is_global != 0 ? vector.grh.dgid : ends.dgid};
  ours.way.gid_index = vector.grh.sgid_index;
  ours.way.vector = vector;
  ours.way.pkey_index = attributes_for(id, IBV_QPS_INIT).pkey_index;
  ours.way.first_psn = attributes_for(id, IBV_QPS_RTS).sq_psn;
  return bytes_in(receiving.path_mtu);
}

std::uint32_t path_mtu(cm_id const &id) {
  auto const &found = id.handle()->route;
  if (found.num_paths == 0)
    throw failure(errno_code(EOPNOTSUPP), "{} is neither InfiniBand nor RoCE", id.device_name());
  return bytes_in(found.path_rec->mtu);
}

}  // namespace verbena::detail
