#pragma once

#include <verbena/device.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "doctor/report.h"

// What the doctor looks at before it moves any data.
namespace cli {

bool is_on_soft_device();

// Why Verbena cannot use a device of this kind. Nothing for InfiniBand and RoCE.
std::optional<std::string_view> why_unsupported(ibv_transport_type transport);

// Looks at every port of the device with this name, or of all if it is empty. Gives the first that works.
std::shared_ptr<verbena::device> check_ports(report &findings, std::string const &device_name);

// Gives how many bytes could be registered at once.
std::size_t check_locked_memory(report &findings, std::shared_ptr<verbena::device> const &port);

void check_huge_pages(report &findings);

}  // namespace cli
