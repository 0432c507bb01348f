#include <dlfcn.h>
#include <fmt/format.h>
#include <verbena/error.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "doctor/checks.h"
#include "port_names.h"
#include "settings/settings.h"

namespace cli {
namespace {

// It is a failure only if no other port works.
struct obstacle {
  std::string topic;
  std::string text;
  std::string remedy;
};

std::string soft_settings() {
  std::string text;
  for (auto const *variable :
       {soft::fabric_variable, soft::nic_variable, soft::partition_variable, soft::profile_variable,
        soft::gid_variable, soft::limit_variable, soft::fault_variable, soft::chaos_variable}) {
    if (char const *value = std::getenv(variable); value != nullptr && *value != '\0')
      text += fmt::format("{}{}={}", text.empty() ? ", with " : " ", variable, value);
  }
  return text;
}

std::vector<std::string> kernel_devices() {
  std::vector<std::string> names;
  std::error_code none;
  for (auto const &entry : std::filesystem::directory_iterator("/sys/class/infiniband", none))
    names.push_back(entry.path().filename());
  return names;
}

// The library's own error gives the cause, and for most causes the remedy too.
std::string remedy_for_device(verbena::error const &failure) {
  if (is_on_soft_device())
    return failure.code() == verbena::errc::no_device ? "" : "check the flags of `verbena run`";
  if (failure.code() == std::errc::permission_denied) {
    return "install rdma-core, whose udev rules open /dev/infiniband to everyone, or `chmod a+rw "
           "/dev/infiniband/uverbs*`; for a container, add `--device /dev/infiniband`";
  }
  if (!kernel_devices().empty()) return {};
  return "load the NIC's driver (`modprobe mlx5_ib`, for one), or put Soft-RoCE on any interface with "
         "`rdma link add rxe0 type rxe netdev eth0`; with neither, try `verbena run verbena doctor`";
}

std::string remedy_for_link(verbena::device const &port, ibv_port_attr const &link) {
  if (is_on_soft_device()) return "start `verbena run` without `--fault port-down`";
  if (is_ethernet(link)) {
    auto const gids = port.gids();
    auto const known = gids.empty() ? "" : interface_name(gids.front());
    return fmt::format("`ip link set {} up`, and check the cable and the switch",
                       known.empty() ? "INTERFACE" : known);
  }
  if (link.state == IBV_PORT_DOWN) return "check the cable and the switch";
  return "the link is up, but no subnet manager has configured it: start one, such as opensm, on one host of "
         "the fabric";
}

std::optional<obstacle> check_port(report &findings, verbena::device const &port) {
  auto const link = port.port_attributes();
  auto const state = fmt::format("port {} of {} is {}", port.port_num(), port.name(), state_name(link));
  if (link.state != IBV_PORT_ACTIVE) return obstacle{"port", state, remedy_for_link(port, link)};
  auto const gid = port.preferred_gid();
  if (!gid) {
    return obstacle{
        "port", state + ", but has no GID",
        is_on_soft_device() ? "give `verbena run` a --gid" : "give its network interface an IP address"};
  }
  findings.ok("port", fmt::format("{}: {}, MTU {}, GID {} is {}", state, link_layer_name(link),
                                  mtu_bytes(link.active_mtu), gid->gid_index, gid_address(*gid)));
  return std::nullopt;
}

// It opens nothing, since the library may refuse such a device.
std::optional<obstacle> check_transport(std::string const &name) {
  for (auto *each : verbena::device_list()) {
    auto const reason = why_unsupported(each->transport_type);
    if (!reason || name != ibv_get_device_name(each)) continue;
    return obstacle{
        "device", fmt::format("{} is unsupported: {}", name, *reason),
        "use an InfiniBand or RoCE device; some iWARP cards, such as Intel's E810, can be switched to RoCE"};
  }
  return std::nullopt;
}

// Throws if there is none.
std::vector<std::string> device_names(report &findings) {
  verbena::device_list const listed;
  listed.at(0);
  std::vector<std::string> names;
  for (auto *each : listed) names.emplace_back(ibv_get_device_name(each));
  for (auto const &name : kernel_devices()) {
    if (is_on_soft_device()) {
      findings.note("device", fmt::format("the kernel's {} is hidden under `verbena run`", name));
    } else if (std::ranges::count(names, name) == 0) {
      findings.warn(
          "device", fmt::format("the kernel has {}, but libibverbs does not list it", name),
          "install its provider (ibverbs-providers), and check that its node is in /dev/infiniband");
    }
  }
  return names;
}

}  // namespace

bool is_on_soft_device() { return dlsym(RTLD_DEFAULT, "verbena_soft_control") != nullptr; }

std::optional<std::string_view> why_unsupported(ibv_transport_type transport) {
  switch (transport) {
    case IBV_TRANSPORT_IB: return std::nullopt;
    case IBV_TRANSPORT_IWARP:
      return "it is an iWARP device, which has no RNR retries for a send that finds no receive, and no "
             "immediates";
    // The kernel has no type of its own for EFA.
    case IBV_TRANSPORT_UNSPECIFIED:
      return "it is an EFA device or the like, which has no reliable connections (RC)";
    default: return "it is neither InfiniBand nor RoCE, and so has no reliable connections (RC)";
  }
}

std::shared_ptr<verbena::device> check_ports(report &findings, std::string const &device_name) {
  std::vector<obstacle> obstacles;
  auto const attempt = [&](auto step) {
    try {
      step();
    } catch (verbena::error const &failure) {
      obstacles.push_back({"device", failure.what(), remedy_for_device(failure)});
    }
  };

  std::vector<std::string> names;
  attempt([&] { names = device_name.empty() ? device_names(findings) : std::vector{device_name}; });
  std::shared_ptr<verbena::device> working;
  for (auto const &name : names) {
    attempt([&] {
      if (auto const found = check_transport(name)) return obstacles.push_back(*found);
      verbena::device const opened(name);
      findings.ok("device", is_on_soft_device()
                                ? fmt::format("{} is the soft device, which reaches only this host{}", name,
                                              soft_settings())
                                : fmt::format("{} has a provider, and this user may open it", name));
      for (std::uint16_t number = 1; number <= opened.attributes().phys_port_cnt; ++number) {
        auto const port = std::make_shared<verbena::device>(name, number);
        if (auto const found = check_port(findings, *port)) {
          obstacles.push_back(*found);
        } else if (!working) {
          working = port;
        }
      }
    });
  }
  for (auto const &[topic, text, remedy] : obstacles)
    working ? findings.warn(topic, text, remedy) : findings.fail(topic, text, remedy);
  return working;
}

}  // namespace cli
