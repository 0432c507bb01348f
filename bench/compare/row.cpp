#include "row.h"

#include <fmt/format.h>

namespace bench {
namespace {

spread spread_of(std::vector<double> values) {
  std::ranges::sort(values);
  return {(values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2, values.front(), values.back()};
}

// A run has a process of its own, so that it inherits no heap, mapping or pinning from the one before.
double run_once(row const &what, workload const &run) {
  if (what.runs_valgrind) return run(what.work);
  child own([&](line_socket const &parent) { parent.write_line(fmt::format("{}", run(what.work))); });
  auto const figure = std::stod(own.read_line());
  own.finish();
  return in_unit(what, figure);
}

}  // namespace

double in_unit(row const &what, double figure) {
  switch (what.unit) {
    case unit::microseconds: return figure / 1000;
    case unit::million_per_second: return 1000 / figure;
    case unit::gigabytes_per_second: return static_cast<double>(what.work.size) / figure;
    default: return figure;
  }
}

outcome measure(row const &what, unsigned rounds) {
  if (!what.ours) return {&what};
  std::vector<double> ours;
  std::vector<double> theirs;
  std::vector<double> scores;
  for (unsigned round = 0; round < (what.is_timed() ? rounds : 1); ++round) {
    bool const rival_leads = round % 2 == 1;
    if (!rival_leads) ours.push_back(run_once(what, what.ours));
    if (what.against.run) theirs.push_back(run_once(what, what.against.run));
    if (rival_leads) ours.push_back(run_once(what, what.ours));
    if (what.against.run)
      scores.push_back(what.is_timed() ? ours.back() / theirs.back() : ours.back() - theirs.back());
  }
  auto const own = spread_of(ours);
  if (what.against.name.empty()) return {&what, own.median, std::nullopt, own};
  if (!what.against.run) return {&what, own.median};
  return {&what, own.median, spread_of(theirs).median, spread_of(scores)};
}

}  // namespace bench
