#include "doctor/thorough.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/utsname.h>
#include <verbena/cancellation.h>

#include <filesystem>
#include <fstream>

#include "description.h"
#include "doctor/checks.h"
#include "doctor/features.h"
#include "doctor/isolated.h"
#include "doctor/privacy.h"

namespace cli {

NLOHMANN_JSON_SERIALIZE_ENUM(verdict, {{verdict::failure, "failed"},
                                       {verdict::ok, "ok"},
                                       {verdict::note, "note"},
                                       {verdict::absent, "absent"},
                                       {verdict::warning, "warning"}})

namespace {

json to_json(finding const &found) {
  return {
      {"name", found.topic}, {"outcome", found.outcome}, {"detail", found.text}, {"remedy", found.remedy}};
}

finding to_finding(json const &check) {
  return {check.at("outcome"), check.at("name"), check.at("detail"), check.at("remedy")};
}

// rdma-core has no call that tells its version, but ends each library's real name with it.
std::string library_holding(void const *symbol) {
  Dl_info found{};
  if (dladdr(symbol, &found) == 0) return "unknown";
  std::error_code ignored;
  return std::filesystem::canonical(found.dli_fname, ignored).filename();
}

json describe_system() {
  utsname host{};
  uname(&host);
  return {{"verbena", VERBENA_VERSION},
          {"compiler", __VERSION__},
          {"kernel", &host.release[0]},
          {"architecture", &host.machine[0]},
          {"libibverbs", library_holding(dlsym(RTLD_DEFAULT, "ibv_open_device"))},
          {"librdmacm", library_holding(dlsym(RTLD_DEFAULT, "rdma_create_id"))}};
}

// It names each field that it takes, so that nothing which identifies the host can slip in.
json describe_model(verbena::device const &port) {
  auto const *const context = port.native_handle();
  auto const folder = std::filesystem::path(&context->device->ibdev_path[0]);
  std::error_code none;
  auto const driver = std::filesystem::read_symlink(folder / "device/driver", none).filename().string();
  std::string driver_version;
  std::getline(std::ifstream(folder / "device/driver/module/version"), driver_version);
  auto const link = port.port_attributes();
  return {{"name", without_addresses(port.name())},
          {"vendor_id", port.attributes().vendor_id},
          {"part_id", port.attributes().vendor_part_id},
          {"firmware", &port.attributes().fw_ver[0]},
          {"driver", driver},
          {"driver_version", driver_version},
          {"provider", library_holding(reinterpret_cast<void const *>(context->ops.poll_cq))},
          {"port", port.port_num()},
          {"link_layer", link_layer_name(link)},
          {"mtu", mtu_bytes(link.active_mtu)},
          {"message_size", link.max_msg_sz},
          {"capabilities", describe_capabilities(port)},
          {"limits", describe_limits(port.attributes())}};
}

void print_fields(json const &fields) {
  for (auto const &each : fields.items()) {
    if (each.value().is_object()) {
      print_fields(each.value());
    } else if (auto const text = text_of(each.value()); !text.empty()) {
      fmt::print("{:<24}{}\n", each.key(), text);
    }
  }
}

class examination {
 public:
  explicit examination(thorough_options const &options) : options_(options) {}

  void run() {
    if (!options_.as_json) print_fields(system_);
    find_port();
    if (!device_.empty()) {
      isolate("locked memory", [this](report &findings, json &) {
        check_locked_memory(findings, std::make_shared<verbena::device>(device_, port_));
        check_huge_pages(findings);
      });
      for (auto const &each : features::all()) {
        if (std::ranges::count(options_.features, each.name) != 0) try_feature(each);
      }
    }
    if (options_.as_json)
      fmt::print("{}\n", dump({{"system", system_}, {"device", model_}, {"checks", checks_}}));
    if (!failed_.empty())
      throw std::runtime_error(fmt::format("these checks failed: {}", fmt::join(failed_, ", ")));
  }

 private:
  void find_port() {
    isolate("device", [this](report &findings, json &answer) {
      if (auto const port = check_ports(findings, options_.device))
        answer["port"] = {{"device", port->name()}, {"model", describe_model(*port)}};
    });
  }

  void adopt(json const &port) {
    device_ = port.at("device");
    model_ = port.at("model");
    port_ = model_.at("port");
    if (options_.as_json) return;
    print_fields(model_);
    fmt::print("\n");
  }

  void try_feature(features::feature const &tried) {
    isolate(tried.name, [&](report &findings, json &) {
      // Over TCP, so that a host without RDMA CM fails only the check of that.
      verbena::connection_options const where{
          .via = verbena::via::tcp, .device = device_, .device_port = port_, .timeout = options_.timeout};
      try {
        findings.ok(tried.name, verbena::run(verbena::with_timeout(options_.timeout, tried.check(where)),
                                             {.waiting = tried.waiting}));
      } catch (features::absent const &lack) {
        findings.add({verdict::absent, std::string(tried.name), lack.what(), {}});
      }
    });
  }

  // This process never opens a device, so nothing that one does can stop the report.
  void isolate(std::string_view topic, std::function<void(report &, json &answer)> const &check) {
    auto const in_child = [&] {
      json answer{{"checks", json::array()}};
      report findings([&](finding const &found) { answer["checks"].push_back(to_json(found)); });
      check(findings, answer);
      return dump(answer);
    };
    try {
      // A check that times out by itself says more, so it gets the time to do that.
      auto const answer = json::parse(in_own_process(options_.timeout + std::chrono::seconds(2), in_child));
      if (answer.contains("port")) adopt(answer.at("port"));
      for (auto const &each : answer.at("checks")) record(to_finding(each));
    } catch (std::exception const &failure) {
      record({verdict::failure, std::string(topic), failure.what(), {}});
    }
  }

  void record(finding found) {
    found.text = without_addresses(found.text);
    found.remedy = without_addresses(found.remedy);
    if (found.outcome == verdict::failure) failed_.push_back(found.topic);
    checks_.push_back(to_json(found));
    if (!options_.as_json) print_finding(found);
  }

  thorough_options const &options_;
  json system_ = describe_system();
  json model_;
  json checks_ = json::array();
  std::vector<std::string> failed_;
  std::string device_;
  std::uint16_t port_ = 0;
};

}  // namespace

void examine_thoroughly(thorough_options const &options) { examination(options).run(); }

}  // namespace cli
