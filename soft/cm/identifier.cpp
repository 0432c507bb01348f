#include "cm/identifier.h"

#include "cm/manager.h"

namespace soft::cm {
namespace {

template <class T>
T option_value(std::span<std::byte const> given) {
  T value;
  require(given.size() == sizeof value && given.data() != nullptr,
          "optval must point at {} bytes, and optlen is {}", sizeof value, given.size());
  std::memcpy(&value, given.data(), sizeof value);
  return value;
}

}  // namespace

identifier::identifier(manager &owner, void *user_context, rdma_port_space space, ibv_qp_type type)
    : rdma_cm_id{.context = user_context, .ps = space, .qp_type = type},
      manager_(owner),
      timer_(owner.reactor),
      first_psn_(owner.random_psn()) {}

void identifier::expect(bool holds, std::string_view needed, int code) const {
  static constexpr std::array stages{"has no address yet",
                                     "is bound",
                                     "is listening",
                                     "has resolved its address",
                                     "has resolved its route",
                                     "is connecting",
                                     "has had a reply",
                                     "is a request's",
                                     "has accepted",
                                     "is connected",
                                     "is disconnecting",
                                     "has been disconnected by its peer",
                                     "has been rejected, or its connection is over",
                                     "has lost its channel"};
  require(holds, code, "it needs {}, and the id {}", needed, stages[static_cast<std::size_t>(stage_)]);
}

void identifier::attach_device(adapter &device) {
  pd = device.default_domain();
  verbs = device.context();
  device_ = &device;
  port_num = adapter::port_number;
}

void identifier::adopt_path(path const &found) {
  attach_device(*found.device);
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
  expect(stage_ == stage::idle, "a new id");
  std::optional<path> own;
  if (!local.host.is_wildcard()) {
    own = manager_.routes.find_path(local.host, local.host);
    require(own.has_value(), EADDRNOTAVAIL, "no device has the address {}", local.host.text());
  }
  lease_ = manager_.ports.bind({ps, local, is_family_only(local.host), reusable_}, use);
  stage_ = stage::bound;
  local_ = {.host = local.host, .port = ports::port_of(*lease_), .scope = local.scope};
  local_.store(route.addr.src_storage);
  if (own) {
    attach_device(*own->device);
    route.addr.addr.ibaddr = {.sgid = own->record.sgid, .pkey = own->record.pkey};
  }
}

void identifier::listen() {
  if (stage_ == stage::idle) bind({host::any_v4()});
  expect(stage_ == stage::bound, "an id that is new or bound");
  manager_.ports.listen(*lease_, *this);
  stage_ = stage::listening;
}

void identifier::resolve_address(sockaddr const *local, address remote) {
  if (stage_ == stage::idle) {
    bool const is_given = local != nullptr && local->sa_family != AF_UNSPEC;
    bind(is_given ? address::from(local) : address{remote.host.any()}, ports::purpose::connecting);
  }
  expect(stage_ == stage::bound, "an id that is new or bound");
  require(local_.host.is_v4() == remote.host.is_v4(),
          "the source and the destination are of different families");
  if (remote.host == remote.host.any())
    remote.host = local_.host.is_wildcard() ? remote.host.loopback() : local_.host;
  auto source = manager_.routes.source_for(remote.host);
  if (source && local_.host != local_.host.any()) source = local_.host;
  auto const found = source ? manager_.routes.find_path(*source, remote.host) : std::nullopt;
  if (!found) return post(RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
  local_ = {.host = *source, .port = local_.port, .scope = remote.scope};
  remote_ = remote;
  adopt_path(*found);
  ports::connect_from(*lease_, local_.host);
  stage_ = stage::addressed;
  post(RDMA_CM_EVENT_ADDR_RESOLVED);
}

void identifier::resolve_route() {
  expect(stage_ == stage::addressed, "a resolved address");
  if (!device_->is_up()) return post(RDMA_CM_EVENT_ROUTE_ERROR, -ENETUNREACH);
  publish_path();
  stage_ = stage::routed;
  post(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void identifier::set_option(int name, std::span<std::byte const> value) {
  switch (name) {
    case RDMA_OPTION_ID_TOS: traffic_class_ = option_value<std::uint8_t>(value); return;
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      require(!is_datagram(), "a datagram id has no ACK timeout");
      ack_timeout_ = option_value<std::uint8_t>(value);
      return;
    case RDMA_OPTION_ID_REUSEADDR: {
      bool const wanted = option_value<int>(value) != 0;
      expect(stage_ == stage::idle || (wanted && stage_ != stage::listening), "an id that is not bound yet");
      reusable_ = wanted;
      break;
    }
    case RDMA_OPTION_ID_AFONLY:
      expect(stage_ <= stage::bound, "an id that is new or bound");
      family_only_ = option_value<int>(value) != 0;
      break;
    default: fail(ENOSYS, "optname is {}, which is unknown", name);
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
