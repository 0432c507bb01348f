#include "cm/identifier.h"

#include "cm/manager.h"

namespace soft::cm {
namespace {

template <class T>
T option_value(std::span<std::byte const> given) {
  T value;
  require(given.size() == sizeof value && given.data() != nullptr);
  std::memcpy(&value, given.data(), sizeof value);
  return value;
}

}  // namespace

identifier::identifier(manager &owner, void *user_context, rdma_port_space space, ibv_qp_type type)
    : rdma_cm_id{.context = user_context, .ps = space, .qp_type = type},
      manager_(owner),
      timer_(owner.reactor),
      first_psn_(owner.random_psn()) {}

void identifier::attach_device() {
  pd = manager_.adapter.default_domain();
  verbs = manager_.adapter.context();
  port_num = adapter::port_number;
}

void identifier::adopt_path(path const &found) {
  attach_device();
  path_ = found;
  local_.store(route.addr.src_storage);
  remote_.store(route.addr.dst_storage);
  route.addr.addr.ibaddr = {path_.record.sgid, path_.record.dgid, path_.record.pkey};
}

void identifier::publish_path() {
  path_.record.traffic_class = traffic_class_;
  route.path_rec = &path_.record;
  route.num_paths = 1;
}

void identifier::bind(address const &local, ports::purpose use) {
  require(stage_ == stage::idle);
  std::optional<path> own;
  if (!local.host.is_wildcard()) {
    own = manager_.adapter.find_path(local.host, local.host);
    require(own.has_value(), EADDRNOTAVAIL);
  }
  lease_ = manager_.ports.bind({ps, local, is_family_only(local.host), reusable_}, use);
  stage_ = stage::bound;
  local_ = {.host = local.host, .port = ports::port_of(*lease_), .scope = local.scope};
  local_.store(route.addr.src_storage);
  if (own) {
    attach_device();
    route.addr.addr.ibaddr = {.sgid = own->record.sgid, .pkey = own->record.pkey};
  }
}

void identifier::listen() {
  if (stage_ == stage::idle) bind({host::any_v4()});
  require(stage_ == stage::bound);
  manager_.ports.listen(*lease_, *this);
  stage_ = stage::listening;
}

void identifier::resolve_address(sockaddr const *local, address remote) {
  if (stage_ == stage::idle) {
    bool const is_given = local != nullptr && local->sa_family != AF_UNSPEC;
    bind(is_given ? address::from(local) : address{remote.host.any()}, ports::purpose::connecting);
  }
  require(stage_ == stage::bound && local_.host.is_v4() == remote.host.is_v4());
  if (remote.host == remote.host.any())
    remote.host = local_.host.is_wildcard() ? remote.host.loopback() : local_.host;
  auto source = manager_.adapter.source_for(remote.host);
  if (source && local_.host != local_.host.any()) source = local_.host;
  auto const found = source ? manager_.adapter.find_path(*source, remote.host) : std::nullopt;
  if (!found) return post(RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
  local_ = {.host = *source, .port = local_.port, .scope = remote.scope};
  remote_ = remote;
  adopt_path(*found);
  ports::connect_from(*lease_, local_.host);
  stage_ = stage::addressed;
  post(RDMA_CM_EVENT_ADDR_RESOLVED);
}

void identifier::resolve_route() {
  require(stage_ == stage::addressed);
  if (!manager_.adapter.is_up()) return post(RDMA_CM_EVENT_ROUTE_ERROR, -ENETUNREACH);
  publish_path();
  stage_ = stage::routed;
  post(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void identifier::set_option(int name, std::span<std::byte const> value) {
  switch (name) {
    case RDMA_OPTION_ID_TOS: traffic_class_ = option_value<std::uint8_t>(value); return;
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      require(!is_datagram());
      ack_timeout_ = option_value<std::uint8_t>(value);
      return;
    case RDMA_OPTION_ID_REUSEADDR: {
      bool const wanted = option_value<int>(value) != 0;
      require(stage_ == stage::idle || (wanted && stage_ != stage::listening));
      reusable_ = wanted;
      break;
    }
    case RDMA_OPTION_ID_AFONLY:
      require(stage_ <= stage::bound);
      family_only_ = option_value<int>(value) != 0;
      break;
    default: fail(ENOSYS);
  }
  if (lease_) ports::set_options(*lease_, is_family_only(local_.host), reusable_);
}

void identifier::close() {
  say_goodbye();
  end();
  stage_ = stage::closed;
  if (lease_) manager_.ports.release(*lease_);
  lease_.reset();
  report_to(nullptr);
  for (auto const &each : std::exchange(unread_, {})) {
    if (each->event == RDMA_CM_EVENT_CONNECT_REQUEST) manager_.discard(*static_cast<identifier *>(each->id));
  }
}

}  // namespace soft::cm
