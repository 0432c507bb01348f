#include "cm/identifier.h"
#include "cm/manager.h"

// The device delivers to whichever QPs are attached to a GID, so joining is only a matter of naming that.
namespace soft::cm {
namespace {

constexpr std::uint32_t multicast_qp_number = 0xffffff;
// The device goes by the GID, and InfiniBand lets groups share a LID.
constexpr std::uint16_t multicast_lid = 0xc000;

// IP over InfiniBand's mapping (RFC 4391), in which the kernel's CM puts a signature of its own.
ibv_gid infiniband_group(host const &group, rdma_port_space space, __be16 partition) {
  auto gid = group.gid();
  bool const is_gid_already =
      gid.raw[0] == 0xff && (gid.raw[1] & 0xf0) == 0x10 && gid.raw[2] == 0xa0 && gid.raw[3] == 0x1b;
  if (is_gid_already) return gid;
  if (group.is_v4()) {
    gid.raw[10] = gid.raw[11] = 0;
    gid.raw[12] &= 0x0f;
  }
  gid.raw[0] = 0xff;
  gid.raw[1] = 0x12;
  gid.raw[2] = group.is_v4() ? 0x40 : 0x60;
  gid.raw[3] = space == RDMA_PS_UDP ? 0x01 : 0x1b;
  std::memcpy(&gid.raw[4], &partition, sizeof partition);
  return gid;
}

// What a subnet manager makes up for a join that names no group.
ibv_gid new_infiniband_group(__be16 partition) {
  ibv_gid gid{.raw = {0xff, 0x12, 0xa0, 0x1b}};
  std::memcpy(&gid.raw[4], &partition, sizeof partition);
  std::random_device random;
  gid.global.interface_id = std::uniform_int_distribution<std::uint64_t>()(random);
  return gid;
}

ibv_gid roce_group(host const &group, bool is_v2) {
  require(group.is_multicast(), "{} is no multicast address", group.text());
  auto gid = group.gid();
  if (group.is_v4() && !is_v2) {
    gid.raw[0] = 0xff;
    gid.raw[1] = 0x0e;
  }
  return gid;
}

}  // namespace

ibv_ah_attr identifier::route_to_group(host const &group) const {
  auto const own = manager_.routes.find_path(local_.host, local_.host);
  require(own.has_value(), ENODEV, "the device no longer has the address {}", local_.host.text());
  auto vector = own->address_vector();
  vector.is_global = 1;
  vector.grh.traffic_class = traffic_class_;
  if (own->gid_index) {
    vector.grh.dgid = roce_group(group, own->is_roce_v2);
  } else {
    auto const partition = own->record.pkey;
    vector.grh.dgid =
        group == group.any() ? new_infiniband_group(partition) : infiniband_group(group, ps, partition);
    vector.dlid = multicast_lid;
  }
  return vector;
}

void identifier::join(host const &group, bool only_sends, void *user_context) {
  expect(is_datagram() && verbs != nullptr && (stage_ == stage::bound || stage_ == stage::addressed),
         "a datagram id that is bound to a device");
  auto const vector = route_to_group(group);
  auto made = make_event(RDMA_CM_EVENT_MULTICAST_JOIN, 0, nullptr);
  made->param.ud = {user_context, 0, vector, multicast_qp_number, RDMA_UDP_QKEY};
  auto const &posted = *made;
  post(std::move(made));
  memberships_.push_back({group, vector.grh.dgid, vector.dlid, only_sends, posted.serial});
}

void identifier::finish_joining(notice &joined) {
  auto const &own = *std::ranges::find(memberships_, joined.serial, &membership::event_serial);
  if (qp == nullptr || own.only_sends) return;
  joined.status = -ibv_attach_mcast(qp, &own.gid, own.lid);
  if (joined.status != 0) joined.event = RDMA_CM_EVENT_MULTICAST_ERROR;
}

void identifier::leave(host const &group) {
  auto const found = std::ranges::find(memberships_, group, &membership::group);
  require(found != memberships_.end(), EADDRNOTAVAIL, "the id has not joined {}", group.text());
  detach_qp(*found);
  auto const unread = std::ranges::find(unread_, found->event_serial, &notice::serial);
  if (unread != unread_.end()) {
    reports_to()->remove(**unread);
    unread_.erase(unread);
  }
  memberships_.erase(found);
}

// It fails, harmlessly, if the QP never was attached.
void identifier::detach_qp(membership const &from) const {
  if (qp != nullptr && !from.only_sends) ibv_detach_mcast(qp, &from.gid, from.lid);
}

ibv_qp *identifier::release_qp() {
  for (auto const &each : memberships_) detach_qp(each);
  return std::exchange(qp, nullptr);
}

}  // namespace soft::cm
