#include <endian.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <verbena/device.h>
#include <verbena/error.h>

#include <memory>

#include "commands.h"
#include "description.h"

// The text is printed from the JSON, so that the two cannot disagree.
namespace cli {
namespace {

json describe_port(verbena::device const &port) {
  auto const now = port.port_attributes();
  auto const preferred = port.preferred_gid();
  auto gids = json::array();
  for (auto const &entry : port.gids()) {
    gids.push_back({{"index", entry.gid_index},
                    {"address", gid_address(entry)},
                    {"type", gid_type_name(entry)},
                    {"interface", interface_name(entry)},
                    {"preferred", preferred && preferred->gid_index == entry.gid_index}});
  }
  return {{"number", port.port_num()},
          {"state", state_name(now)},
          {"link_layer", link_layer_name(now)},
          {"lid", now.lid},
          {"mtu", mtu_bytes(now.active_mtu)},
          {"message_size", now.max_msg_sz},
          {"gids", gids}};
}

// One device that cannot be opened does not hide the others.
json describe_device(ibv_device *listed) {
  try {
    verbena::device const opened(listed);
    auto const &all = opened.attributes();
    auto ports = json::array();
    for (std::uint16_t number = 1; number <= all.phys_port_cnt; ++number)
      ports.push_back(describe_port(verbena::device(listed, number)));
    return {{"name", opened.name()},          {"guid", fmt::format("{:016x}", be64toh(all.node_guid))},
            {"vendor_id", all.vendor_id},     {"part_id", all.vendor_part_id},
            {"firmware", &all.fw_ver[0]},     {"capabilities", describe_capabilities(opened)},
            {"limits", describe_limits(all)}, {"ports", ports}};
  } catch (verbena::error const &failure) {
    return {{"name", ibv_get_device_name(listed)}, {"error", failure.what()}};
  }
}

void print_field(std::string_view name, std::string_view value) { fmt::print("  {:<18}{}\n", name, value); }

void print_port(json const &port) {
  auto const state = text_of(port["state"]);
  print_field("port " + text_of(port["number"]),
              fmt::format("{}, {}, LID {}, MTU {}, messages up to {}",
                          painted(stdout, state == "active" ? tone::good : tone::bad, state),
                          text_of(port["link_layer"]), text_of(port["lid"]), text_of(port["mtu"]),
                          size_text(port["message_size"])));
  for (auto const &gid : port["gids"]) {
    auto const owner = text_of(gid["interface"]);
    print_field("  GID " + text_of(gid["index"]),
                fmt::format("{:<27} {}{}{}", text_of(gid["address"]), text_of(gid["type"]),
                            owner.empty() ? "" : " on " + owner,
                            gid["preferred"] ? painted(stdout, tone::good, "  <- preferred") : ""));
  }
}

void print_device(json const &device) {
  fmt::print("{}\n", painted(stdout, tone::strong, text_of(device["name"])));
  if (device.contains("error")) return print_field("error", text_of(device["error"]));
  print_field("identity", fmt::format("GUID {}, vendor {:#x}, part {}, firmware {}", text_of(device["guid"]),
                                      device["vendor_id"].get<std::uint32_t>(), text_of(device["part_id"]),
                                      text_of(device["firmware"])));
  for (auto const &each : device["capabilities"].items())
    print_field(each.key(), each.value() ? "yes" : "no");
  for (auto const &each : device["limits"].items())
    print_field(each.key(), each.key() == "region_size" ? size_text(each.value()) : text_of(each.value()));
  for (auto const &port : device["ports"]) print_port(port);
}

void show_devices(bool as_json) {
  verbena::device_list const listed;
  auto devices = json::array();
  for (auto *each : listed) devices.push_back(describe_device(each));
  if (as_json) {
    fmt::print("{}\n", dump({{"devices", devices}}));
  } else {
    for (auto const &device : devices) print_device(device);
  }
  listed.at(0);  // Says why there is none.
  for (auto const &device : devices) {
    if (device.contains("error")) throw std::runtime_error(device["error"].get<std::string>());
  }
}

}  // namespace

void add_info(CLI::App &app) {
  auto &command =
      *app.add_subcommand("info", "Show the RDMA devices, with their capabilities, ports and GIDs");
  command.footer(
      "A connection uses the GID that is its own address, and otherwise the one marked as preferred.\n\n"
      "Examples:\n"
      "  verbena info\n"
      "  verbena run --profile roce verbena info --json");
  auto const as_json = std::make_shared<bool>();
  command.add_flag("--json", *as_json, "Print JSON");
  command.callback([as_json] { show_devices(*as_json); });
}

}  // namespace cli
