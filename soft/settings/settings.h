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
inline constexpr char const *folder_variable = "VERBENA_FABRIC_DIR";
inline constexpr char const *devices_variable = "VERBENA_DEVICES";
inline constexpr char const *nic_variable = "VERBENA_NIC";
inline constexpr char const *chaos_variable = "VERBENA_CHAOS";
inline constexpr char const *fault_variable = "VERBENA_FAULT";
inline constexpr char const *limit_variable = "VERBENA_LIMIT";
inline constexpr char const *profile_variable = "VERBENA_PROFILE";
inline constexpr char const *gid_variable = "VERBENA_GID";
inline constexpr char const *partition_variable = "VERBENA_PARTITION";

// Devices are numbered as their names are: verbena0 and on.
using device_index = std::uint8_t;
inline constexpr device_index max_devices = 16;
std::string device_name(device_index device);
// The first device has the host's addresses, and each other 198.18.N.1, from the range for benchmarks. It is
// in network order.
std::uint32_t own_ipv4_address(device_index device);

struct fault {
  enum class kind { fail_call, hold_completions, drop_link, port_down, stale_connection, delay, rate };

  // One of fail=VERB:N, or [DEVICE:]CONDITION[@START[-END]] in milliseconds from when the fault is set.
  static fault parse(std::string_view text);
  // By a condition's name alone.
  static kind kind_of(std::string_view name);

  kind what = kind::fail_call;
  std::optional<device_index> device;  // otherwise all
  std::string verb;
  std::uint64_t amount = 0;  // which call, how many nanoseconds, or how many bytes a second
  std::chrono::milliseconds start{0};
  std::optional<std::chrono::milliseconds> end;
};

// The ports' link layer, GIDs and partition.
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
  // Applies one [DEVICE:]INDEX=ADDRESS[/v1|/v2] or [DEVICE:]INDEX=none.
  void set_gid(std::string_view assignment);
  // Applies a P_Key in hexadecimal, or none.
  void set_partition(std::string_view pkey);

  bool is_roce() const { return profile != transport::infiniband || !arranged.empty(); }

  transport profile = transport::infiniband;
  std::optional<std::uint16_t> partition;      // a full member's P_Key
  std::map<device_index, gid_table> arranged;  // takes the place of a device's own addresses
};

struct fabric_name {
  std::string name = "default";
  std::string folder;  // absolute; empty for a fabric within one network namespace
};

std::string parse_fabric(std::string_view name);
// Gives it as an absolute path, if it can hold a fabric that this process may join.
std::string parse_folder(std::string_view path);
device_index parse_device_count(std::string_view text);
std::uint64_t parse_seed(std::string_view text);

struct settings {
  static settings from_environment();

  // Throws std::invalid_argument unless there is such a device.
  void check_device(device_index device) const;

  fabric_name fabric;
  device_index devices = 1;
  soft::nic nic = soft::nic::by_default();
  std::optional<std::uint64_t> chaos_seed;
  std::vector<fault> faults;
  soft::addressing addressing;
};

}  // namespace soft
