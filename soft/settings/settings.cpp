#include "settings/settings.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <utility>

#include "settings/numbers.h"

namespace soft {
namespace {

using namespace std::string_view_literals;

struct limit_row {
  std::string_view name;
  std::uint64_t limits::*field;
  std::uint64_t least;
};

constexpr std::array limit_rows{
    limit_row{"queue_depth", &limits::queue_depth, 2},
    limit_row{"srq_depth", &limits::srq_depth, 0},
    limit_row{"cq_depth", &limits::cq_depth, 4},
    limit_row{"inline_size", &limits::inline_size, 0},
    limit_row{"entries", &limits::entries, 1},
    limit_row{"read_depth", &limits::read_depth, 1},
    limit_row{"message_size", &limits::message_size, 4096},
    limit_row{"region_size", &limits::region_size, 4096},
    limit_row{"mtu", &limits::mtu, 256},
    limit_row{"pinned_bytes", &limits::pinned_bytes, 0},
    limit_row{"domains", &limits::domains, 1},
    limit_row{"cqs", &limits::cqs, 1},
    limit_row{"address_handles", &limits::address_handles, 1},
    limit_row{"windows", &limits::windows, 0},
    limit_row{"type_2_windows", &limits::type_2_windows, 0},
    limit_row{"umr", &limits::umr, 0},
    limit_row{"on_demand", &limits::on_demand, 0},
    limit_row{"atomics", &limits::atomics, 0},
    limit_row{"cq_resize", &limits::cq_resize, 0},
    limit_row{"srq_resize", &limits::srq_resize, 0},
    limit_row{"last_wqe_event", &limits::last_wqe_event, 0},
    limit_row{"uc", &limits::uc, 0},
    limit_row{"multicast", &limits::multicast, 0},
    limit_row{"rereg", &limits::rereg, 0},
    limit_row{"extended_cq", &limits::extended_cq, 0},
    limit_row{"extended_qp", &limits::extended_qp, 0},
};

struct condition_row {
  std::string_view name;
  fault::kind what;
};

constexpr std::array condition_rows{
    condition_row{"hold-completions", fault::kind::hold_completions},
    condition_row{"drop-link", fault::kind::drop_link},
    condition_row{"port-down", fault::kind::port_down},
    condition_row{"stale-connection", fault::kind::stale_connection},
    condition_row{"delay", fault::kind::delay},
    condition_row{"rate", fault::kind::rate},
};

constexpr std::array failable_verbs{
    "ibv_advise_mr"sv,       "ibv_alloc_mw"sv,
    "ibv_alloc_pd"sv,        "ibv_attach_mcast"sv,
    "ibv_create_ah"sv,       "ibv_create_comp_channel"sv,
    "ibv_create_cq"sv,       "ibv_create_qp"sv,
    "ibv_create_srq"sv,      "ibv_dealloc_mw"sv,
    "ibv_dealloc_pd"sv,      "ibv_dereg_mr"sv,
    "ibv_destroy_ah"sv,      "ibv_destroy_comp_channel"sv,
    "ibv_destroy_cq"sv,      "ibv_destroy_qp"sv,
    "ibv_destroy_srq"sv,     "ibv_detach_mcast"sv,
    "ibv_get_async_event"sv, "ibv_get_cq_event"sv,
    "ibv_get_device_list"sv, "ibv_modify_qp"sv,
    "ibv_modify_srq"sv,      "ibv_open_device"sv,
    "ibv_poll_cq"sv,         "ibv_post_recv"sv,
    "ibv_post_send"sv,       "ibv_post_srq_recv"sv,
    "ibv_query_device"sv,    "ibv_query_gid"sv,
    "ibv_query_port"sv,      "ibv_query_qp"sv,
    "ibv_query_srq"sv,       "ibv_reg_mr"sv,
    "ibv_req_notify_cq"sv,   "ibv_rereg_mr"sv,
    "ibv_resize_cq"sv,       "mlx5dv_create_mkey"sv,
    "mlx5dv_destroy_mkey"sv,
};

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments &&...arguments) {
  throw std::invalid_argument(fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <class Rows>
std::string names_of(Rows const &rows) {
  std::vector<std::string_view> names(rows.size());
  std::ranges::transform(rows, names.begin(), [](auto const &row) { return row.name; });
  return fmt::format("{}", fmt::join(names, ", "));
}

// The text before the first `separator`, and that after it if there is one.
std::pair<std::string_view, std::optional<std::string_view>> cut(std::string_view text, char separator) {
  auto const at = text.find(separator);
  if (at == std::string_view::npos) return {text, std::nullopt};
  return {text.substr(0, at), text.substr(at + 1)};
}

std::chrono::milliseconds moment(std::string_view text) {
  auto const count = parse_number<std::uint32_t>(text);
  if (!count) refuse("{:?} is no time: give whole milliseconds, as in port-down@100-300", text);
  return std::chrono::milliseconds(*count);
}

// Takes "verbena1:" off the front, if it is there.
std::optional<device_index> take_device(std::string_view &text) {
  constexpr auto prefix = "verbena"sv;
  if (!text.starts_with(prefix)) return std::nullopt;
  auto const [name, rest] = cut(text, ':');
  auto const number = parse_number(name.substr(prefix.size())).value_or(max_devices);
  if (!rest || number >= max_devices)
    refuse("{:?} begins with no device: they are verbena0: to {}:", text, device_name(max_devices - 1));
  text = *rest;
  return static_cast<device_index>(number);
}

std::uint64_t nanoseconds_of(std::string_view text) {
  using namespace std::chrono_literals;
  auto const digits = text.substr(0, text.find_first_not_of("0123456789"));
  auto const count = parse_number<std::uint32_t>(digits);
  for (auto const &[suffix, unit] : {std::pair("us"sv, 1000ns), {"ms", 1ms}, {"s", 1s}}) {
    if (count && text.substr(digits.size()) == suffix)
      return *count * static_cast<std::uint64_t>(unit.count());
  }
  refuse("delay takes a whole number and us, ms or s, as in delay=5ms, not {:?}", text);
}

std::uint64_t rate_of(std::string_view text) {
  auto const bytes = parse_size(text).value_or(0);
  if (bytes == 0) refuse("rate takes the bytes in a second, as in rate=10M, not {:?}", text);
  return bytes;
}

fault failing_call(std::string_view text) {
  auto const [verb, ordinal] = cut(text, ':');
  if (std::ranges::find(failable_verbs, verb) == failable_verbs.end()) {
    refuse("unknown verb {:?}; the verbs are {}", verb, fmt::join(failable_verbs, ", "));
  }
  auto const call = parse_number(ordinal.value_or("")).value_or(0);
  if (call == 0) refuse("say which call of {0} fails, from 1, as in fail={0}:1", verb);
  return {.verb = std::string(verb), .amount = call};
}

template <class Each>
void for_each_item(char const *variable, Each each) {
  char const *value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return;
  for (std::optional<std::string_view> rest = value; rest;) {
    auto const [item, after] = cut(*rest, ',');
    each(item);
    rest = after;
  }
}

}  // namespace

void limits::set(std::string_view assignment) {
  auto const [name, text] = cut(assignment, '=');
  auto const *row = std::ranges::find(limit_rows, name, &limit_row::name);
  if (row == limit_rows.end()) refuse("unknown limit {:?}; the limits are {}", name, names_of(limit_rows));
  auto const value = parse_size(text.value_or(""));
  auto const most = limits{}.*row->field;
  bool const in_range = value && *value >= row->least && *value <= most;
  if (row->field == &limits::mtu && !(in_range && std::has_single_bit(*value))) {
    refuse("mtu takes 256, 512, 1024, 2048 or 4096, not {:?}", text.value_or(""));
  }
  if (!in_range) {
    refuse("{} takes a whole number from {} to {} (K, M or G may follow), not {:?}", name, row->least, most,
           text.value_or(""));
  }
  this->*row->field = *value;
}

std::vector<std::string> limits::assignments() const {
  std::vector<std::string> all;
  for (auto const &row : limit_rows) {
    if (this->*row.field != ~std::uint64_t{0})
      all.push_back(fmt::format("{}={}", row.name, this->*row.field));
  }
  return all;
}

std::string device_name(device_index device) { return fmt::format("verbena{}", device); }

std::uint32_t own_ipv4_address(device_index device) { return htonl(0xc6120001 | std::uint32_t{device} << 8); }

fault::kind fault::kind_of(std::string_view name) {
  auto const *row = std::ranges::find(condition_rows, name, &condition_row::name);
  if (row == condition_rows.end())
    refuse("unknown fault {:?}; the faults are fail=VERB:N, {}", name, names_of(condition_rows));
  return row->what;
}

fault fault::parse(std::string_view text) {
  auto const device = take_device(text);
  if (text.starts_with("fail=")) {
    if (device) refuse("fail= counts the calls of the whole process, so it cannot name a device");
    return failing_call(*cut(text, '=').second);
  }
  auto const [condition, window] = cut(text, '@');
  auto const [name, value] = cut(condition, '=');
  fault parsed{.what = kind_of(name), .device = device};
  if (parsed.what == kind::delay) parsed.amount = nanoseconds_of(value.value_or(""));
  if (parsed.what == kind::rate) parsed.amount = rate_of(value.value_or(""));
  if (value && parsed.what < kind::delay) refuse("{} takes no value", name);
  if (!window) return parsed;
  auto const [start, end] = cut(*window, '-');
  parsed.start = moment(start);
  if (end) parsed.end = moment(*end);
  if (end && parsed.end <= parsed.start) refuse("{:?} ends before it starts", text);
  return parsed;
}

void addressing::set_profile(std::string_view name) {
  constexpr std::array names{"infiniband"sv, "roce"sv, "iwarp"sv};  // in the order of `transport`
  auto const *found = std::ranges::find(names, name);
  if (found == names.end()) refuse("unknown profile {:?}; the profiles are {}", name, fmt::join(names, ", "));
  profile = static_cast<transport>(found - names.begin());
}

void addressing::set_partition(std::string_view pkey) {
  if (pkey == "none") return partition.reset();
  auto const digits = pkey.substr(pkey.starts_with("0x") ? 2 : pkey.size());
  std::uint16_t value = 0;
  auto const end = std::from_chars(digits.data(), digits.data() + digits.size(), value, 16).ptr;
  if (end != digits.data() + digits.size() || value <= 0x8000 || value == 0xffff)
    refuse("a partition is a full member's P_Key, from 0x8001 to 0xfffe, or none, not {:?}", pkey);
  partition = value;
}

void addressing::set_gid(std::string_view assignment) {
  auto const device = take_device(assignment).value_or(0);
  auto const [slot, value] = cut(assignment, '=');
  auto const [address, version] = cut(value.value_or(""), '/');
  auto const index = parse_number<std::uint32_t>(slot).value_or(roce_gid_slots);
  auto const as_ipv6 = (address.find(':') == std::string_view::npos ? "::ffff:" : "") + std::string(address);
  gid parsed{.is_v2 = version.value_or("v2") == "v2"};
  bool const is_gid = inet_pton(AF_INET6, as_ipv6.c_str(), parsed.address.data()) == 1 &&
                      parsed.address != gid{}.address && (parsed.is_v2 || version == "v1");
  if (index >= roce_gid_slots || !(is_gid || value == "none")) {
    refuse(
        "a GID is INDEX=ADDRESS[/v1|/v2] or INDEX=none, with an index below {}, as in 3=192.0.2.1/v2, not "
        "{:?}",
        roce_gid_slots, assignment);
  }
  auto &table = arranged[device];
  table.erase(index);
  if (is_gid) table.emplace(index, parsed);
}

std::string parse_fabric(std::string_view name) {
  // It becomes part of a socket's name, which holds 107 bytes.
  constexpr std::size_t longest = 48;
  constexpr auto allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"sv;
  if (name.empty() || name.size() > longest || name.find_first_not_of(allowed) != std::string_view::npos) {
    refuse("a fabric's name is 1 to {} letters, digits, '.', '_' or '-', not {:?}", longest, name);
  }
  return std::string(name);
}

std::string parse_folder(std::string_view path) {
  namespace files = std::filesystem;
  std::error_code error;
  auto const folder = files::canonical(path, error);
  auto const about = files::status(folder, error);
  if (!files::is_directory(about)) refuse("a fabric's folder must exist, and {:?} is none", path);
  if ((about.permissions() & files::perms::others_write) != files::perms::none) {
    refuse(
        "everybody can write to {:?}, and so could join the fabric and read its members' memory; run "
        "`chmod o-w` on it, or make a folder inside",
        path);
  }
  if (eaccess(folder.c_str(), R_OK | W_OK | X_OK) != 0)
    refuse("joining the fabric in {:?} takes the rights to read and write that folder", path);
  return folder;
}

device_index parse_device_count(std::string_view text) {
  auto const count = parse_number(text).value_or(0);
  if (count == 0 || count > max_devices) refuse("there can be 1 to {} devices, not {:?}", max_devices, text);
  return static_cast<device_index>(count);
}

void settings::check_device(device_index device) const {
  if (device >= devices)
    refuse("there is no {}: ask for it with --devices {}", device_name(device), device + 1);
}

std::uint64_t parse_seed(std::string_view text) {
  auto const seed = parse_number(text);
  if (!seed) refuse("a chaos seed is a whole number from 0 to {}, not {:?}", ~std::uint64_t{0}, text);
  return *seed;
}

settings settings::from_environment() {
  settings read;
  if (char const *name = std::getenv(fabric_variable)) read.fabric.name = parse_fabric(name);
  if (char const *path = std::getenv(folder_variable)) read.fabric.folder = parse_folder(path);
  if (char const *count = std::getenv(devices_variable)) read.devices = parse_device_count(count);
  if (char const *name = std::getenv(nic_variable)) read.nic = nic::find(name);
  if (char const *seed = std::getenv(chaos_variable)) read.chaos_seed = parse_seed(seed);
  for_each_item(fault_variable, [&](std::string_view item) { read.faults.push_back(fault::parse(item)); });
  for_each_item(limit_variable, [&](std::string_view item) { read.nic.limits.set(item); });
  if (char const *name = std::getenv(profile_variable)) read.addressing.set_profile(name);
  for_each_item(gid_variable, [&](std::string_view item) { read.addressing.set_gid(item); });
  if (char const *pkey = std::getenv(partition_variable)) read.addressing.set_partition(pkey);
  for (auto const &each : read.faults) read.check_device(each.device.value_or(0));
  for (auto const &[device, table] : read.addressing.arranged) read.check_device(device);
  return read;
}

}  // namespace soft
