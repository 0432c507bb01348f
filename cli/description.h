#pragma once

#include <verbena/device.h>

#include <nlohmann/json.hpp>

#include "port_names.h"
#include "terminal.h"

// What both `info` and `doctor --thorough` tell of a device.
namespace cli {

using json = nlohmann::ordered_json;

inline json describe_capabilities(verbena::device const &opened) {
  auto const &all = opened.attributes();
  auto const offered = opened.capabilities();
  return {{"atomics", offered.atomics},
          {"type_2_windows", offered.type_2_windows},
          {"on_demand_paging", offered.on_demand_paging},
          {"srq", all.max_srq > 0},
          {"multicast", all.max_mcast_grp > 0}};
}

inline json describe_limits(ibv_device_attr const &all) {
  return {{"qps", all.max_qp},
          {"queue_depth", all.max_qp_wr},
          {"entries", all.max_sge},
          {"read_depth", all.max_qp_rd_atom},
          {"cqs", all.max_cq},
          {"cq_depth", all.max_cqe},
          {"srq_depth", all.max_srq_wr},
          {"regions", all.max_mr},
          {"region_size", all.max_mr_size}};
}

inline std::string text_of(json const &value) {
  return printable(value.is_string() ? value.get<std::string>() : value.dump());
}

// A driver's text need not be UTF-8.
inline std::string dump(json const &value) {
  return value.dump(2, ' ', true, json::error_handler_t::replace);
}

}  // namespace cli
