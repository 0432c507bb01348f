#include "settings/nics.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace soft {
namespace {

// The first is the default. It does not give Mellanox's id, on which programs would drive the hardware
// directly.
constexpr std::array nics{
    nic{.name = "connectx",
        .summary = "NVIDIA ConnectX (mlx5); the default",
        .sources = "rdma-core providers/mlx5; Linux drivers/infiniband/hw/mlx5",
        .driver = "mlx5_core",
        .vendor_id = own_vendor_id,
        .part_id = 1},
    nic{.name = "broadcom",
        .summary = "Broadcom NetXtreme-E (bnxt_re), with a recent rdma-core on Linux 6.1",
        .sources = "rdma-core providers/bnxt_re; Linux drivers/infiniband/hw/bnxt_re",
        .driver = "bnxt_en",
        .vendor_id = 0x14e4,
        .part_id = 0x1750,
        .limits = {.inline_size = 96,
                   .entries = 6,
                   .domains = 1U << 16,
                   .windows = 0,
                   .umr = 0,
                   .on_demand = 0,
                   .cq_resize = 0,
                   .srq_resize = 0,
                   .last_wqe_event = 0,
                   .uc = 0,
                   .multicast = 0,
                   .rereg = 0,
                   .extended_cq = 0},
        .quirks = {.ethernet_only = true,
                   .silent_qp_refusal = true,
                   .claims_windows = true,
                   .doubles_cqe = true,
                   .resize_breaks_cq = true,
                   .pins_files_for_writing = true,
                   .unset_source = true,
                   .ip_version_in_sl = true}},
    nic{.name = "intel",
        .summary = "Intel E810 (irdma) in RoCE mode; like the driver's older cards, it cannot resize a CQ",
        .sources = "rdma-core providers/irdma; Linux drivers/infiniband/hw/irdma",
        .driver = "ice",
        .vendor_id = 0x8086,
        .part_id = 0x1592,
        .limits = {.queue_depth = 4063,
                   .srq_depth = 0,
                   .cq_depth = (1U << 20) - 2,
                   .inline_size = 101,
                   .entries = 13,
                   .domains = 1U << 18,
                   .type_2_windows = 0,
                   .umr = 0,
                   .on_demand = 0,
                   .atomics = 0,
                   .cq_resize = 0,
                   .srq_resize = 0,
                   .uc = 0,
                   .extended_qp = 0},
        .quirks = {.ethernet_only = true,
                   .flushes_once = true,
                   .reset_is_error = true,
                   .reads_entry_zero = true,
                   .unset_source = true}},
    nic{.name = "minimal",
        .summary = "the least that the manual pages promise",
        .sources = "rdma-core libibverbs/man",
        .driver = "verbena",
        .vendor_id = own_vendor_id,
        .part_id = 2,
        .limits = {.inline_size = 0,
                   .windows = 0,
                   .umr = 0,
                   .on_demand = 0,
                   .atomics = 0,
                   .cq_resize = 0,
                   .srq_resize = 0,
                   .last_wqe_event = 0,
                   .extended_cq = 0,
                   .extended_qp = 0},
        .quirks = {.strict_arming = true}},
};

struct quirk_row {
  bool quirks::*field;
  std::string_view meaning;
};

constexpr std::array quirk_rows{
    quirk_row{&quirks::ethernet_only, "its port is RoCE, whatever --profile says"},
    quirk_row{&quirks::strict_arming, "an armed CQ fires only for entries that come later"},
    quirk_row{&quirks::silent_qp_refusal, "a QP beyond its limits gives null, and leaves errno as it was"},
    quirk_row{&quirks::claims_windows, "it advertises windows of both types, which ibv_alloc_mw refuses"},
    quirk_row{&quirks::doubles_cqe, "cq->cqe is twice what the CQ holds"},
    quirk_row{&quirks::resize_breaks_cq, "a refused ibv_resize_cq breaks the CQ, as an overrun does"},
    quirk_row{&quirks::pins_files_for_writing, "a read-only shared mapping cannot be registered (EFAULT)"},
    quirk_row{&quirks::flushes_once,
              "a post to an empty queue of a failed QP never completes, unless qp->state says ERR"},
    quirk_row{&quirks::reset_is_error, "a move to RESET succeeds, but leads to ERR for good"},
    quirk_row{&quirks::reads_entry_zero,
              "a plain write, a read or a receive uses sg_list[0] even when num_sge is 0"},
    quirk_row{&quirks::unset_source, "a completion's slid, sl, pkey_index and dlid_path_bits are rubbish"},
    quirk_row{&quirks::ip_version_in_sl,
              "a datagram's sl is its IP version: 0 for RoCE v1, 2 for IPv4, 3 for IPv6"},
};

std::string describe(nic const &card) {
  constexpr std::size_t limits_in_a_line = 5;
  auto text = fmt::format("{}: {}\n  sources: {}\n  ids:     vendor {:#x}, part {:#x}\n", card.name,
                          card.summary, card.sources, card.vendor_id, card.part_id);
  auto const assignments = card.limits.assignments();
  for (std::size_t index = 0; index < assignments.size(); ++index) {
    text += index == 0 ? "  limits:  " : index % limits_in_a_line == 0 ? "\n           " : " ";
    text += assignments[index];
  }
  for (auto const &[field, meaning] : quirk_rows) {
    if (card.quirks.*field) text += fmt::format("\n  quirk:   {}", meaning);
  }
  return text + "\n\n";
}

}  // namespace

nic const &nic::by_default() { return nics.front(); }

nic const &nic::find(std::string_view name) {
  if (auto const *found = std::ranges::find(nics, name, &nic::name); found != nics.end()) return *found;
  std::array<std::string_view, nics.size()> names;
  std::ranges::transform(nics, names.begin(), &nic::name);
  throw std::invalid_argument(fmt::format("unknown NIC {:?}; the NICs are {}", name, fmt::join(names, ", ")));
}

std::string nic::describe_all() {
  std::string text;
  for (auto const &card : nics) text += describe(card);
  return text +
         "These come from reading the sources, not from running on the cards. --limit overrides a limit.\n";
}

}  // namespace soft
