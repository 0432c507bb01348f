#include "results.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace bench {

std::string results_heading(measurement const &first) {
  return fmt::format(
      "On {}. A send's latency is one way; any other's runs until it completes.\n\n{:<13}{:>9}{:>6}  "
      "{:<19}{:>11}{:>11}{:>11}{:>10}{:>10}\n",
      first.device, "operation", "bytes", "depth", "waiting", "p50 µs", "p99 µs", "p99.9 µs", "M op/s",
      "MB/s");
}

std::string results_line(measurement const &found) {
  auto const waiting = found.waiting == found.server_waiting
                           ? std::string(name_of(found.waiting))
                           : fmt::format("{}/{}", name_of(found.waiting), name_of(found.server_waiting));
  auto const lowered = found.was_lowered() ? fmt::format("  depth lowered from {}", found.asked.depth) : "";
  return fmt::format("{:<13}{:>9}{:>6}  {:<19}{:>11.3f}{:>11.3f}{:>11.3f}{:>10.4f}{:>10.1f}{}\n",
                     name_of(found.asked.what), found.asked.size, found.depth, waiting,
                     found.latency.p50.count(), found.latency.p99.count(), found.latency.p999.count(),
                     found.operations_per_second / 1e6, found.bytes_per_second() / 1e6, lowered);
}

std::string results_ending(std::span<measurement const> all) {
  return fmt::format(
      "\n{}All data was verified.\n",
      std::ranges::any_of(all, &measurement::was_lowered)
          ? "Depths were lowered to fit the locked-memory limit: raise `ulimit -l` at both ends.\n"
          : "");
}

std::string results_json(std::span<measurement const> all) {
  auto results = nlohmann::ordered_json::array();
  for (auto const &found : all) {
    auto const [p50, p99, p999] = found.latency;
    results.push_back({{"device", found.device},
                       {"operation", name_of(found.asked.what)},
                       {"size", found.asked.size},
                       {"depth", found.depth},
                       {"asked_depth", found.asked.depth},
                       {"count", found.asked.count},
                       {"waiting", name_of(found.waiting)},
                       {"server_waiting", name_of(found.server_waiting)},
                       {"latency_us", {{"p50", p50.count()}, {"p99", p99.count()}, {"p999", p999.count()}}},
                       {"operations_per_second", found.operations_per_second},
                       {"bytes_per_second", found.bytes_per_second()}});
  }
  return nlohmann::ordered_json{{"results", results}}.dump(2) + '\n';
}

}  // namespace bench
