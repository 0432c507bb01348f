#include <fmt/format.h>

#include <cmath>

#include "report.h"

namespace bench {
namespace {

// The background is the page's, so these have as much contrast with white as with black.
constexpr char const *ink = "#737b85";
constexpr char const *ahead_colour = "#8b5cf6";
constexpr char const *behind_colour = "#9aa2ad";

constexpr char const *chart_title = "Verbena's speed as a multiple of each rival's";

// The labels have room in DejaVu Sans, the widest font that commonly stands in for Helvetica.
constexpr int chart_width = 980;
constexpr double bars_left = 330;
constexpr double bars_width = 320;
constexpr double bars_right = bars_left + bars_width;
constexpr double bars_top = 62;
constexpr double bar_pitch = 38;

bool is_charted(outcome const &found) {
  auto const &what = *found.of;
  return found.score && what.goal && what.is_timed() && !what.against.is_verbena;
}

// A time is better when it is lower, so its ratio is turned over.
spread speed_of(outcome const &found) {
  auto const ratio = *found.score;
  return found.of->unit == unit::microseconds ? spread{1 / ratio.median, 1 / ratio.most, 1 / ratio.least}
                                              : ratio;
}

std::string label(double x, double y, std::string_view style, std::string_view words) {
  std::string escaped;
  for (char const each : words)
    escaped += each == '<' ? "&lt;" : each == '&' ? "&amp;" : std::string(1, each);
  return fmt::format("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", x, y, style, escaped);
}

std::string stroke(double x1, double y1, double x2, double y2, double opacity) {
  return fmt::format("<path d='M{:.1f} {:.1f}L{:.1f} {:.1f}' stroke='{}' stroke-opacity='{}'/>\n", x1, y1, x2,
                     y2, ink, opacity);
}

// From a speed of 0 to `longest`, where a longer whisker is cut off.
struct axis {
  double x_of(double speed) const { return bars_left + bars_width * std::min(speed, longest) / longest; }

  double longest = 2;
};

std::string grid(axis across, double bottom) {
  constexpr double most_steps = 8;
  auto const step = static_cast<int>(std::ceil(across.longest / most_steps));
  std::string svg;
  for (int tick = 0; tick <= across.longest; tick += step) {
    auto const x = across.x_of(tick);
    svg += stroke(x, bars_top, x, bottom, 0.25);
    svg += label(x, bottom + 18, "text-anchor='middle' font-size='13'", fmt::format("{}×", tick));
  }
  return svg;
}

// The names on the left, the median's bar above the range's whisker, and the figures on the right.
std::string bar(outcome const &found, axis across, double middle) {
  auto const &what = *found.of;
  auto const speed = speed_of(found);
  auto svg = label(bars_left - 12, middle - 2, "text-anchor='end' font-weight='bold'", what.title);
  svg +=
      label(bars_left - 12, middle + 13, "text-anchor='end' font-size='12'", "against " + what.against.name);
  svg += fmt::format("<rect x='{}' y='{}' width='{:.1f}' height='20' rx='2' fill='{}'/>\n", bars_left,
                     middle - 10, across.x_of(speed.median) - bars_left,
                     speed.median >= 1 ? ahead_colour : behind_colour);
  svg += stroke(across.x_of(speed.least), middle + 13, across.x_of(speed.most), middle + 13, 1);
  svg += label(bars_right + 68, middle + 5, "text-anchor='end' font-weight='bold'",
               fmt::format("{:.2f}×", speed.median));
  svg += label(
      bars_right + 82, middle + 5, "font-size='13'",
      fmt::format("{} against {}", quantity(*found.ours, what.unit), quantity(*found.theirs, what.unit)));
  return svg;
}

}  // namespace

std::string chart(std::span<outcome const> outcomes, std::string const &caption) {
  std::vector<outcome> shown;
  std::ranges::copy_if(outcomes, std::back_inserter(shown), is_charted);
  if (shown.empty())
    throw std::runtime_error("none of these rows goes on the chart; add one such as \"read-1m\"");
  axis across;
  for (auto const &each : shown) across.longest = std::max(across.longest, std::ceil(speed_of(each).median));
  double const bottom = bars_top + bar_pitch * static_cast<double>(shown.size());

  auto svg = fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' role='img' "
      "font-family='Helvetica, Arial, sans-serif' font-size='14' fill='{2}'>\n"
      "<title>{3}</title>\n",
      chart_width, bottom + 30, ink, chart_title);
  svg += label(8, 22, "font-size='17' font-weight='bold'", chart_title);
  svg += label(8, 43, "font-size='13'", caption);
  svg += grid(across, bottom);
  double middle = bars_top + bar_pitch / 2;
  for (auto const &each : shown) {
    svg += bar(each, across, middle);
    middle += bar_pitch;
  }
  auto const parity = across.x_of(1);
  return svg + stroke(parity, bars_top - 4, parity, bottom + 4, 1) + "</svg>\n";
}

}  // namespace bench
