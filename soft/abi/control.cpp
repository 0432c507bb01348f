#include <verbena_soft.h>

#include <climits>
#include <cstdio>
#include <stdexcept>

#include "abi/for_siblings.h"
#include "abi/handles.h"
#include "check/report.h"
#include "device/attributes.h"
#include "device/context.h"
#include "device/service.h"
#include "os/uncancellable.h"
#include "settings/fault_injector.h"

using namespace soft;

namespace {

template <class Change>
void change_gids(Change change) {
  fault_injector::instance().readdress(change);
  if (auto const running = service::current())
    running->contexts.for_each([](context &open) { open.raise_port_event(IBV_EVENT_GID_CHANGE); });
}

int count(std::string_view what) {
  auto const running = service::current();
  std::uint64_t value = 0;
  if (what == "made") {
    value = abi::census().made;
  } else if (what == "destroyed") {
    value = abi::census().destroyed;
  } else if (what == "pinned-pages") {
    value = running ? running->used.pinned_bytes / page_size() : 0;
  } else {
    throw std::invalid_argument("unknown count; the counts are made, destroyed, pinned-pages");
  }
  return static_cast<int>(value & INT_MAX);
}

int obey(std::string_view command, std::string_view argument) {
  auto &trouble = fault_injector::instance();
  if (command == "fault") {
    trouble.add(fault::parse(argument));
  } else if (command == "clear" && argument == "fail") {
    return static_cast<int>(trouble.clear(fault::kind::fail_call));
  } else if (command == "clear" && argument == "gid") {
    change_gids([](addressing &port) { port.arranged.clear(); });
  } else if (command == "gid") {
    change_gids([&](addressing &port) { port.set_gid(argument); });
  } else if (command == "profile") {
    trouble.readdress([&](addressing &port) { port.set_profile(argument); });
  } else if (command == "partition") {
    trouble.readdress([&](addressing &port) { port.set_partition(argument); });
  } else if (command == "nic") {
    trouble.nic() = nic::find(argument);
  } else if (command == "devices") {
    trouble.set_devices(parse_device_count(argument));
  } else if (command == "count") {
    return count(argument);
  } else if (command == "clear") {
    trouble.clear(fault::kind_of(argument));
  } else if (command == "limit") {
    trouble.nic().limits.set(argument);
  } else if (command == "chaos") {
    trouble.set_chaos(argument == "off" ? std::nullopt : std::optional(parse_seed(argument)));
  } else if (command == "expect") {
    check::expect(argument);
  } else if (command == "unexpect") {
    return check::stop_expecting(argument);
  } else {
    throw std::invalid_argument(
        "unknown command; the commands are fault, clear, devices, nic, limit, chaos, profile, gid, "
        "partition, count, "
        "expect, unexpect");
  }
  return 0;
}

}  // namespace

extern "C" verbena_soft_control_fn verbena_soft_control;

int verbena_soft_control(char const *command, char const *argument) {
  uncancellable const here;
  try {
    if (command == nullptr || argument == nullptr)
      throw std::invalid_argument("give a command and its argument");
    int const result = obey(command, argument);
    if (auto const running = service::current()) running->obey_settings();
    return result;
  } catch (std::invalid_argument const &wrong) {
    std::fprintf(stderr, "verbena: %s\n", wrong.what());
    return -1;
  }
}

bool verbena_soft_is_stale(ibv_device const *device) {
  return fault_injector::instance().current(index_of(device)).stale_connection;
}

void verbena_soft_explain(char const *call, int code, char const *why, bool is_misuse) {
  if (check::is_on()) check::explain_refusal(call, code, why, is_misuse);
}
