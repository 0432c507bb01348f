#include <fmt/format.h>

#include "report.h"

namespace bench {
namespace {

constexpr char const *columns = "{:<22}{:<36}{:>11}  {:<18}{:>11}  {:<22} {}\n";

bool has_rival(row const &what) { return !what.against.name.empty(); }

std::string score_text(outcome const &found) {
  if (!has_rival(*found.of) || !found.score) return "";
  auto const [median, least, most] = *found.score;
  if (!found.of->is_timed()) return fmt::format("{:+.4g}", median);
  return fmt::format("{:.2f}x ({:.2f} to {:.2f})", median, least, most);
}

// It bounds a ratio, an excess over the rival, or the figure itself.
std::string goal_text(row const &what) {
  auto const [bound, is_upper] = *what.goal;
  auto const *const relation = is_upper ? "<=" : ">=";
  if (what.is_timed()) return fmt::format("{} {}x", relation, bound);
  return fmt::format("{} {}{}", relation, has_rival(what) ? "+" : "", bound);
}

std::string verdict_text(outcome const &found) {
  auto const &what = *found.of;
  if (!what.goal) return "";
  auto const *verdict = "not measured";
  if (found.score) verdict = found.meets_goal() ? "met" : "MISSED";
  return fmt::format("{:<10}{}", goal_text(what), verdict);
}

}  // namespace

std::string quantity(double value, unit in) {
  switch (in) {
    case unit::microseconds: return fmt::format("{:.{}f} µs", value, value < 10 ? 3 : 1);
    case unit::million_per_second: return fmt::format("{:.1f} M/s", value);
    case unit::gigabytes_per_second: return fmt::format("{:.1f} GB/s", value);
    case unit::kibibytes: return fmt::format("{:.1f} KiB", value);
    case unit::percent: return fmt::format("{:.3f} %", value);
    default: return fmt::format("{:.{}f}", value, value < 10 ? 4 : 1);
  }
}

std::string table_heading() {
  return fmt::format(columns, "row", "work", "Verbena", "rival", "", "ratio (range), excess", "target");
}

std::string table_line(outcome const &found) {
  auto const &what = *found.of;
  auto const cell = [&](std::optional<double> value) {
    return value ? quantity(*value, what.unit) : "no program";
  };
  return fmt::format(columns, what.name, what.title, cell(found.ours), what.against.name,
                     has_rival(what) ? cell(found.theirs) : "", score_text(found), verdict_text(found));
}

}  // namespace bench
