#include <fmt/core.h>
#include <verbena/device.h>

#include <memory>

#include "commands.h"
#include "comparisons.h"

namespace cli {
namespace {

struct bench_flags {
  unsigned rounds = 5;
  std::string only;
  bench::cores cores = bench::default_cores();
};

std::string quantity(double value, bench::unit unit) {
  if (unit == bench::unit::microseconds) return fmt::format("{:.3f} us", value);
  return fmt::format("{:.1f} {}", value, unit == bench::unit::million_per_second ? "M/s" : "GB/s");
}

void print_row(bench::comparison const &what, bench::figures const &found) {
  fmt::print("{:<33}{:>11}   {:<15}", what.name, quantity(found.ours.median, what.unit), what.rival_name);
  if (found.ratio) {
    fmt::print("{:>11}   {:.2f} ({:.2f} to {:.2f})\n", quantity(found.rival->median, what.unit),
               found.ratio->median, found.ratio->least, found.ratio->most);
  } else {
    fmt::print("not installed\n");
  }
  std::fflush(stdout);
}

void run_benchmarks(bench_flags const &flags) {
  constexpr std::size_t idle_connections = 100;
  auto const idle_name = fmt::format("idle server, {} connections", idle_connections);
  auto const is_chosen = [&](std::string const &name) { return name.find(flags.only) != std::string::npos; };
  auto chosen = bench::all_comparisons();
  std::erase_if(chosen, [&](auto const &each) { return !is_chosen(each.name); });
  if (chosen.empty() && !is_chosen(idle_name))
    throw CLI::ValidationError("--only", "no measurement has that in its name");

  fmt::print(
      "Two processes on {}, on cores {} and {}. Medians of {} alternating runs; latencies of sends are one "
      "way.\n\n",
      verbena::device().name(), flags.cores[0], flags.cores[1], flags.rounds);
  fmt::print("{:<33}{:>11}   {:<15}{:>11}   {}\n", "", "Verbena", "rival", "", "ratio (range)");
  for (auto const &each : chosen) print_row(each, bench::measure(each, flags.rounds, flags.cores));
  if (!is_chosen(idle_name)) return;
  fmt::print("{:<33}{:>9.3f} % of a core\n", idle_name,
             100 * bench::idle_share(idle_connections, std::chrono::seconds(3), flags.cores));
}

}  // namespace

void add_bench(CLI::App &app) {
  auto &command = *app.add_subcommand("bench", "Measure this host's RDMA device beside UCX and memcpy");
  command.footer(
      "Examples:\n"
      "  verbena run verbena bench\n"
      "  verbena bench --only '8 B send' --rounds 9 --cores 2 3");
  auto const flags = std::make_shared<bench_flags>();
  command.add_option("--rounds", flags->rounds, "Runs of each measurement")
      ->check(CLI::Range(1, 1000))
      ->capture_default_str();
  command.add_option("--only", flags->only, "Only the measurements whose names have this text");
  command.add_option("--cores", flags->cores, "The cores of the two ends")->check(CLI::Range(0, 1023));
  command.callback([flags] { run_benchmarks(*flags); });
}

}  // namespace cli
