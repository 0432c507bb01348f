#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "settings/nics.h"

// What `verbena run` tells the device, through the environment. The launcher and the device parse it
// with the same code. Each parser throws std::invalid_argument, listing what is valid.
namespace soft {

inline constexpr char const *fabric_variable = "VERBENA_FABRIC";
inline constexpr char const *nic_variable = "VERBENA_NIC";
inline constexpr char const *chaos_variable = "VERBENA_CHAOS";
inline constexpr char const *fault_variable = "VERBENA_FAULT";
inline constexpr char const *limit_variable = "VERBENA_LIMIT";
inline constexpr char const *profile_variable = "VERBENA_PROFILE";
inline constexpr char const *gid_variable = "VERBENA_GID";
inline constexpr char const *partition_variable = "VERBENA_PARTITION";

struct fault {
  enum class kind { fail_call, hold_completions, drop_link, port_down, stale_connection };

  // One of fail=VERB:N, or CONDITION[@START[-END]] in milliseconds from when the fault is set.
  static fault parse(std::string_view text);

  kind what = kind::fail_call;
  std::string verb;
  std::uint64_t call = 0;
  std::chrono::milliseconds start{0};
  std::optional<std::chrono::milliseconds> end;
};

// The port's link layer, GIDs and partition.
struct addressing {
  static constexpr std::uint32_t roce_gid_slots = 255;

  struct gid {
    std::array<std::uint8_t, 16> address{};  // an IPv4 one is mapped, as in ::ffff:192.0.2.1
    bool is_v2 = true;
  };
  using gid_table = std::map<std::uint32_t, gid>;

  enum class transport { infiniband, roce, iwarp };

  // Applies infiniband, roce or iwarp.
  void set_profile(std::string_view name);
  // Applies one INDEX=ADDRESS[/v1|/v2] or INDEX=none.
  void set_gid(std::string_view assignment);
  // Applies a P_Key in hexadecimal, or none.
  void set_partition(std::string_view pkey);

  bool is_roce() const { return profile != transport::infiniband || arranged; }

  transport profile = transport::infiniband;
  std::optional<std::uint16_t> partition;  // a full member's P_Key
  std::optional<gid_table> arranged;       // takes the place of the host's addresses
};

std::string parse_fabric(std::string_view name);
std::uint64_t parse_seed(std::string_view text);

struct settings {
  static settings from_environment();

  std::string fabric = "default";
  soft::nic nic = soft::nic::by_default();
  std::optional<std::uint64_t> chaos_seed;
  std::vector<fault> faults;
  soft::addressing addressing;
};

}  // namespace soft
