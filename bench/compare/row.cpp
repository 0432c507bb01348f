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

void samples::add_round() {
  auto const &what = *of;
  if (!what.ours || (!what.is_timed() && !ours.empty())) return;
  bool const rival_leads = ours.size() % 2 == 1;
  if (!rival_leads) ours.push_back(run_once(what, what.ours));
  if (what.against.run) theirs.push_back(run_once(what, what.against.run));
  if (rival_leads) ours.push_back(run_once(what, what.ours));
  if (what.against.run)
    scores.push_back(what.is_timed() ? ours.back() / theirs.back() : ours.back() - theirs.back());
}

outcome samples::medians() const {
  if (!of->ours) return {of};
  auto const own = spread_of(ours);
  if (of->against.name.empty()) return {of, own.median, std::nullopt, own};
  if (!of->against.run) return {of, own.median};
  return {of, own.median, spread_of(theirs).median, spread_of(scores)};
}

}  // namespace bench
