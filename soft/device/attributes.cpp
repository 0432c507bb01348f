#include "device/attributes.h"

#include <endian.h>

#include <bit>

#include "os/clock.h"
#include "os/failure.h"
#include "settings/fault_injector.h"

namespace soft {
namespace {

unsigned capability_flags(nic const &card) {
  unsigned flags = IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
                   IBV_DEVICE_CURR_QP_STATE_MOD;
  if (card.limits.srq_resize != 0) flags |= IBV_DEVICE_SRQ_RESIZE;
  if (card.limits.windows == 0 && !card.quirks.claims_windows) return flags;
  if (card.limits.type_2_windows != 0) flags |= IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  return flags | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_MGT_EXTENSIONS;
}

ibv_device_attr plain_attributes(port const &of, std::uint64_t fabric_digest) {
  auto const &card = fault_injector::instance().nic();
  auto const &most = card.limits;
  auto const flags = capability_flags(card);
  auto const read_depth = static_cast<int>(most.read_depth);
  int const memberships = most.multicast != 0 ? int{shm::max_memberships} : 0;
  return {
      .fw_ver = VERBENA_VERSION,
      .node_guid = of.guid(),
      .sys_image_guid = htobe64(std::uint64_t{own_vendor_id} << 40 | fabric_digest >> 24),
      .max_mr_size = most.region_size,
      .page_size_cap = ~std::uint64_t{0xfff},
      .vendor_id = card.vendor_id,
      .vendor_part_id = card.part_id,
      .max_qp = shm::max_queue_pairs,
      .max_qp_wr = static_cast<int>(most.queue_depth),
      .device_cap_flags = flags,
      .max_sge = static_cast<int>(most.entries),
      .max_sge_rd = static_cast<int>(most.entries),
      .max_cq = static_cast<int>(most.cqs),
      .max_cqe = static_cast<int>(most.cq_depth),
      .max_mr = shm::max_keys - 1,
      .max_pd = static_cast<int>(most.domains),
      .max_qp_rd_atom = read_depth,
      .max_res_rd_atom = read_depth * int{shm::max_queue_pairs},
      .max_qp_init_rd_atom = read_depth,
      .atomic_cap = most.atomics != 0 ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
      .max_mw = (flags & IBV_DEVICE_MEM_WINDOW) != 0 ? static_cast<int>(shm::max_keys - 1) : 0,
      .max_mcast_grp = memberships,
      .max_mcast_qp_attach = memberships,
      .max_total_mcast_qp_attach = memberships,
      .max_ah = static_cast<int>(most.address_handles),
      .max_srq = most.srq_depth != 0 ? int{max_srqs} : 0,
      .max_srq_wr = static_cast<int>(most.srq_depth),
      .max_srq_sge = most.srq_depth != 0 ? static_cast<int>(most.entries) : 0,
      .max_pkeys = port::pkey_slots(),
      .phys_port_cnt = 1,
  };
}

}  // namespace

ibv_device &device_at(device_index device) {
  // Providers look just past a device for a pointer to their own table, to learn whether it is theirs.
  struct padded {
    ibv_device device;
    void *provider_fields[16];
  };
  static std::array<std::array<padded, max_devices>, 2> all{};
  bool const is_rnic = fault_injector::instance().addressing().profile == addressing::transport::iwarp;
  auto &found = all[is_rnic ? 1 : 0][device].device;
  std::scoped_lock const lock(fault_injector::mutex());
  if (found.node_type != 0) return found;
  found.node_type = is_rnic ? IBV_NODE_RNIC : IBV_NODE_CA;
  found.transport_type = is_rnic ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
  device_name(device).copy(found.name, sizeof found.name);
  fmt::format_to(found.dev_name, "uverbs{}", device);
  fmt::format_to(found.dev_path, "/sys/class/infiniband_verbs/uverbs{}", device);
  fmt::format_to(found.ibdev_path, "/sys/class/infiniband/{}", device_name(device));
  return found;
}

device_index index_of(ibv_device const *device) {
  for (device_index each = 0; each < fault_injector::instance().devices(); ++each) {
    if (device == &device_at(each)) return each;
  }
  fail(ENODEV, "the device is none that ibv_get_device_list gave");
}

ibv_device_attr_ex device_attributes(port const &of, std::uint64_t fabric_digest) {
  ibv_device_attr_ex extended{.orig_attr = plain_attributes(of, fabric_digest)};
  extended.device_cap_flags_ex = extended.orig_attr.device_cap_flags;
  extended.completion_timestamp_mask = UINT64_MAX;
  extended.hca_core_clock = device_clock::kilohertz;
  extended.phys_port_cnt_ex = extended.orig_attr.phys_port_cnt;
  if (device_limits().on_demand != 0) {
    constexpr std::uint32_t messages = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
    constexpr std::uint32_t writes = messages | IBV_ODP_SUPPORT_WRITE;
    bool const spans_all = device_limits().region_size == SIZE_MAX;
    extended.odp_caps = {IBV_ODP_SUPPORT | (spans_all ? std::uint64_t{IBV_ODP_SUPPORT_IMPLICIT} : 0),
                         {writes | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC, writes, messages}};
  }
  return extended;
}

ibv_port_attr port_attributes(port const &of, bool is_down) {
  constexpr std::uint8_t polling = 2;
  constexpr std::uint8_t link_up = 5;
  constexpr std::uint8_t four_lanes = 2;
  constexpr std::uint8_t edr = 32;
  bool const roce = port::is_roce();
  auto const mtu = static_cast<ibv_mtu>(std::countr_zero(device_limits().mtu / 128));
  return {
      .state = is_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
      .max_mtu = mtu,
      .active_mtu = mtu,
      .gid_tbl_len = static_cast<int>(port::gid_slots()),
      .port_cap_flags = static_cast<std::uint32_t>(
          IBV_PORT_CM_SUP | (roce ? IBV_PORT_IP_BASED_GIDS : IBV_PORT_SYS_IMAGE_GUID_SUP)),
      .max_msg_sz = static_cast<std::uint32_t>(device_limits().message_size),
      .pkey_tbl_len = port::pkey_slots(),
      .lid = of.lid(),
      .sm_lid = of.lid(),
      .max_vl_num = 1,
      .active_width = four_lanes,
      .active_speed = edr,
      .phys_state = is_down ? polling : link_up,
      .link_layer = static_cast<std::uint8_t>(roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND),
      .flags = static_cast<std::uint8_t>(roce ? IBV_QPF_GRH_REQUIRED : 0),
  };
}

}  // namespace soft
