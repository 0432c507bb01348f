#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "settings/limits.h"

namespace soft {

// Where a NIC departs from a ConnectX in more than a limit. nics.cpp says what each means.
struct quirks {
  bool ethernet_only = false;
  bool strict_arming = false;
  bool silent_qp_refusal = false;
  bool claims_windows = false;
  bool doubles_cqe = false;
  bool resize_breaks_cq = false;
  bool pins_files_for_writing = false;
  bool flushes_once = false;
  bool reset_is_error = false;
  bool reads_entry_zero = false;
  bool unset_source = false;
  bool ip_version_in_sl = false;
};

// A card that the device can play. Nothing but find() looks at its name.
struct nic {
  // Throws std::invalid_argument, listing the names.
  static nic const &find(std::string_view name);
  static nic const &by_default();
  // What `verbena run --nic help` prints.
  static std::string describe_all();

  std::string_view name;
  std::string_view summary;
  std::string_view sources;
  std::string_view driver;  // of its PCI function, by which programs choose a transport
  std::uint32_t vendor_id;
  std::uint32_t part_id;
  soft::limits limits;
  soft::quirks quirks;
};

// Locally administered, so it is no real vendor's.
inline constexpr std::uint32_t own_vendor_id = 0x027662;

}  // namespace soft
