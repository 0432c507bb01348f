#include "device/port.h"

#include <endian.h>

#include <bit>

#include "device/gids.h"
#include "device/hostility.h"
#include "os/clock.h"
#include "shared/layout.h"

namespace soft::port {
namespace {

constexpr std::uint64_t host_guid = std::uint64_t{own_vendor_id} << 40 | 0xfffe000001;

unsigned capability_flags(nic const &card) {
  unsigned flags = IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
                   IBV_DEVICE_CURR_QP_STATE_MOD;
  if (card.limits.srq_resize != 0) flags |= IBV_DEVICE_SRQ_RESIZE;
  if (card.limits.windows == 0 && !card.quirks.claims_windows) return flags;
  if (card.limits.type_2_windows != 0) flags |= IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  return flags | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_MGT_EXTENSIONS;
}

ibv_device_attr plain_attributes() {
  auto const &card = hostility::instance().nic();
  auto const &most = card.limits;
  auto const flags = capability_flags(card);
  auto const read_depth = static_cast<int>(most.read_depth);
  int const memberships = most.multicast != 0 ? int{shared::max_memberships} : 0;
  return {
      .fw_ver = VERBENA_VERSION,
      .node_guid = guid(),
      .sys_image_guid = guid(),
      .max_mr_size = most.region_size,
      .page_size_cap = ~std::uint64_t{0xfff},
      .vendor_id = card.vendor_id,
      .vendor_part_id = card.part_id,
      .max_qp = shared::max_queue_pairs,
      .max_qp_wr = static_cast<int>(most.queue_depth),
      .device_cap_flags = flags,
      .max_sge = static_cast<int>(most.entries),
      .max_sge_rd = static_cast<int>(most.entries),
      .max_cq = static_cast<int>(most.cqs),
      .max_cqe = static_cast<int>(most.cq_depth),
      .max_mr = shared::max_keys - 1,
      .max_pd = static_cast<int>(most.domains),
      .max_qp_rd_atom = read_depth,
      .max_res_rd_atom = read_depth * int{shared::max_queue_pairs},
      .max_qp_init_rd_atom = read_depth,
      .atomic_cap = most.atomics != 0 ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
      .max_mw = (flags & IBV_DEVICE_MEM_WINDOW) != 0 ? static_cast<int>(shared::max_keys - 1) : 0,
      .max_mcast_grp = memberships,
      .max_mcast_qp_attach = memberships,
      .max_total_mcast_qp_attach = memberships,
      .max_ah = static_cast<int>(most.address_handles),
      .max_srq = most.srq_depth != 0 ? int{max_shared_queues} : 0,
      .max_srq_wr = static_cast<int>(most.srq_depth),
      .max_srq_sge = most.srq_depth != 0 ? static_cast<int>(most.entries) : 0,
      .max_pkeys = pkey_slots(),
      .phys_port_cnt = 1,
  };
}

}  // namespace

ibv_device &device() {
  // Providers look just past a device for a pointer to their own table, to learn whether it is theirs.
  struct padded {
    ibv_device device;
    void *provider_fields[16];
  };
  static padded adapter{{{}, IBV_NODE_CA, IBV_TRANSPORT_IB, "verbena0", "uverbs0"}};
  static padded rnic{{{}, IBV_NODE_RNIC, IBV_TRANSPORT_IWARP, "verbena0", "uverbs0"}};
  return hostility::instance().addressing().profile == addressing::transport::iwarp ? rnic.device
                                                                                    : adapter.device;
}

__be64 guid() { return htobe64(host_guid); }

ibv_device_attr_ex device_attributes() {
  ibv_device_attr_ex extended{.orig_attr = plain_attributes()};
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

ibv_port_attr attributes(bool is_down) {
  constexpr std::uint8_t polling = 2;
  constexpr std::uint8_t link_up = 5;
  constexpr std::uint8_t four_lanes = 2;
  constexpr std::uint8_t edr = 32;
  bool const roce = is_roce();
  auto const mtu = static_cast<ibv_mtu>(std::countr_zero(device_limits().mtu / 128));
  return {
      .state = is_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
      .max_mtu = mtu,
      .active_mtu = mtu,
      .gid_tbl_len = static_cast<int>(gid_slots()),
      .port_cap_flags = static_cast<std::uint32_t>(
          IBV_PORT_CM_SUP | (roce ? IBV_PORT_IP_BASED_GIDS : IBV_PORT_SYS_IMAGE_GUID_SUP)),
      .max_msg_sz = static_cast<std::uint32_t>(device_limits().message_size),
      .pkey_tbl_len = pkey_slots(),
      .lid = lid(),
      .sm_lid = lid(),
      .max_vl_num = 1,
      .active_width = four_lanes,
      .active_speed = edr,
      .phys_state = is_down ? polling : link_up,
      .link_layer = static_cast<std::uint8_t>(roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND),
      .flags = static_cast<std::uint8_t>(roce ? IBV_QPF_GRH_REQUIRED : 0),
  };
}

bool is_roce() { return hostility::instance().addressing().is_roce(); }

std::uint16_t pkey_slots() { return is_roce() ? 1 : 128; }

// A partitioned subnet leaves its hosts limited members of the default partition, to reach the manager.
std::uint16_t pkey(std::uint16_t index) {
  auto const asked = hostility::instance().addressing();
  if (!asked.partition || asked.is_roce()) return index == 0 ? 0xffff : 0;
  if (index == 0) return 0x7fff;
  return index == 1 ? *asked.partition : 0;
}

std::uint16_t lid() { return is_roce() ? 0 : 1; }

}  // namespace soft::port
