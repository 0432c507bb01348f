#include <fmt/format.h>
#include <fmt/ranges.h>
#include <verbena/device.h>

#include <CLI/CLI.hpp>
#include <fstream>

#include "numbers.h"
#include "report.h"

namespace {

struct flags {
  std::vector<std::string> names;
  unsigned rounds = 5;
  std::optional<std::size_t> count;
  bench::cores cores = bench::default_cores();
  std::vector<std::string> ucx;
  std::string chart;
  std::string alone;
  bool list = false;
  bool gate = false;
};

bool matches(std::string_view wanted, std::string_view name) {
  return wanted.ends_with('*') ? name.starts_with(wanted.substr(0, wanted.size() - 1)) : name == wanted;
}

std::vector<bench::row> chosen_rows(flags const &given) {
  auto rows = bench::all_rows(given.ucx);
  for (auto const &wanted : given.names) {
    if (std::ranges::none_of(rows, [&](auto const &each) { return matches(wanted, each.name); }))
      throw std::runtime_error(fmt::format("no row is named {:?}; --list shows them", wanted));
  }
  std::erase_if(rows, [&](auto const &each) {
    return !given.names.empty() &&
           std::ranges::none_of(given.names, [&](auto const &wanted) { return matches(wanted, each.name); });
  });
  for (auto &each : rows) {
    each.work.on = given.cores;
    each.work.count = given.count.value_or(each.work.count);
    each.work.idle = std::min(each.work.idle, each.work.count);
  }
  return rows;
}

// Asked in a child, so that the runs inherit nothing of the device.
std::string device_name() {
  bench::child const asked([](auto const &parent) { parent.write_line(verbena::device().name()); });
  return asked.read_line();
}

void run_alone(bench::row const &what, bool rival) {
  auto const &run = rival ? what.against.run : what.ours;
  if (!run) throw std::runtime_error(fmt::format("that side of {:?} has no program to run", what.name));
  fmt::print("{} {}\n", what.name, bench::quantity(bench::in_unit(what, run(what.work)), what.unit));
}

void compare(std::vector<bench::row> const &rows, flags const &given) {
  auto const device = device_name();
  fmt::print("On {}, cores {} and {}. Medians of {} alternating runs; a send's latency is one way.\n", device,
             given.cores[0], given.cores[1], given.rounds);
  fmt::print("UCX: {}\n", given.ucx.empty() ? "ucx_perftest is not installed"
                                            : fmt::format("{}", fmt::join(given.ucx, ", ")));
  if (given.count) fmt::print("A trial: every count is cut to {}, whatever the row says.\n", *given.count);
  fmt::print("\n{}", bench::table_heading());
  std::fflush(stdout);
  std::vector<bench::samples> taken;
  taken.reserve(rows.size());
  for (auto const &each : rows) taken.push_back({&each});
  // A round goes through every row, so that each meets the machine's slow spells and its fast ones.
  for (unsigned round = 1; round < given.rounds; ++round) {
    for (auto &each : taken) each.add_round();
  }
  std::vector<bench::outcome> outcomes;
  for (auto &each : taken) {
    each.add_round();
    outcomes.push_back(each.medians());
    fmt::print("{}", bench::table_line(outcomes.back()));
    std::fflush(stdout);
  }
  if (given.gate && !std::ranges::all_of(outcomes, &bench::outcome::meets_goal))
    throw std::runtime_error("a target was missed");
  if (given.chart.empty()) return;
  auto const svg = bench::chart(
      outcomes,
      fmt::format(
          "Two processes on {}. Longer is faster. Medians of {} paired runs; a thin line is their range.",
          device == "verbena0" ? "the soft device, not a NIC" : device, given.rounds));
  if (!(std::ofstream(given.chart) << svg << std::flush))
    throw std::runtime_error(fmt::format("cannot write {:?}", given.chart));
}

}  // namespace

int main(int argc, char **argv) try {
  flags given;
  CLI::App app("Sets Verbena beside hand-written verbs, UCX and the machine's limits.", "compare");
  app.footer(
      "Examples:\n"
      "  ./dev bench --rounds 9 --chart chart.svg\n"
      "  ./dev bench send read 'cost-*' --ucx /opt/ucx/bin/ucx_perftest");
  app.add_option("rows", given.names, "The rows to run, by name or as PREFIX*; by default all");
  app.add_flag("--list", given.list, "Show the rows' names");
  app.add_flag("--gate", given.gate, "Fail unless every row meets its target");
  app.add_option("--rounds", given.rounds, "Runs of each side of a timed row")
      ->transform(cli::number_in(1, 1000))
      ->capture_default_str();
  app.add_option("--count", given.count, "Operations in a run, in place of each row's own")
      ->transform(cli::number_in(10, 2'000'000'000));
  app.add_option("--cores", given.cores, "The cores of the two ends")->transform(cli::number_in(0, 1023));
  app.add_option("--ucx", given.ucx, "A further ucx_perftest; the fastest counts")
      ->envname("VERBENA_UCX")
      ->delimiter(':')
      ->allow_extra_args(false)
      ->check(CLI::ExistingFile);
  auto *const chart = app.add_option("--chart", given.chart, "Also draw the ratios in this SVG file");
  app.add_option("--alone", given.alone, "Run one side once, in this process, for a profiler")
      ->check(CLI::IsMember({"verbena", "rival"}))
      ->excludes(chart);
  CLI11_PARSE(app, argc, argv);
  if (bench::is_installed("ucx_perftest")) given.ucx.insert(given.ucx.begin(), "ucx_perftest");

  auto const rows = chosen_rows(given);
  if (given.list) {
    for (auto const &each : rows) fmt::print("{:<23}{:<38}{}\n", each.name, each.title, each.against.name);
  } else if (!given.alone.empty()) {
    for (auto const &each : rows) run_alone(each, given.alone == "rival");
  } else {
    compare(rows, given);
  }
  return 0;
} catch (std::exception const &failure) {
  fmt::print(stderr, "compare: {}\n", failure.what());
  return 1;
}
