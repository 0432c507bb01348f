#include "doctor/report.h"

#include <fmt/format.h>

#include "terminal.h"

namespace cli {
namespace {

std::pair<tone, std::string_view> label_of(verdict outcome) {
  switch (outcome) {
    case verdict::ok: return {tone::good, "ok"};
    case verdict::note: return {tone::strong, "note"};
    case verdict::absent: return {tone::strong, "absent"};
    case verdict::warning: return {tone::warning, "warning"};
    default: return {tone::bad, "FAILED"};
  }
}

}  // namespace

void print_finding(finding const &found) {
  auto const [colour, label] = label_of(found.outcome);
  fmt::print("{}{:<15}{}\n", painted(stdout, colour, fmt::format("{:<9}", label)), found.topic,
             printable(found.text));
  if (!found.remedy.empty()) fmt::print("{:<9}{:<15}{}\n", "", "  remedy:", printable(found.remedy));
  std::fflush(stdout);
}

}  // namespace cli
