#pragma once

#include "load.h"

namespace bench {

// The first three are worked out from nanoseconds, and are measured in several rounds. The rest are taken
// once.
enum class unit { microseconds, million_per_second, gigabytes_per_second, count, kibibytes, percent };

using workload = std::function<double(load const &)>;

struct rival {
  std::string name;
  workload run;  // empty if it is not installed
  // Whether its loop reads the clock for each operation. Then ours does too.
  bool reads_clock = false;
  // Whether it is Verbena itself, under another load.
  bool is_verbena = false;
};

// It bounds the ratio of timed figures, the excess of other figures over the rival's, or with no rival the
// figure itself.
struct target {
  double bound;
  bool is_upper;
};

constexpr target at_most(double bound) { return {bound, true}; }
constexpr target at_least(double bound) { return {bound, false}; }

struct row {
  std::string name;
  std::string title;
  bench::unit unit;
  load work;
  workload ours;  // empty if it needs a program that is not installed
  rival against;
  std::optional<target> goal;
  // Then the workload starts its own processes, and shares their reports with other rows.
  bool runs_valgrind = false;

  bool is_timed() const { return unit <= unit::gigabytes_per_second; }
};

// `ucx_programs` are the copies of ucx_perftest to run.
std::vector<row> all_rows(std::vector<std::string> const &ucx_programs);

struct spread {
  double median;
  double least;
  double most;
};

// Medians, in the row's unit. What could not be measured is empty.
struct outcome {
  row const *of;
  std::optional<double> ours;
  std::optional<double> theirs;
  // What a target bounds.
  std::optional<spread> score;

  // What was not measured does not.
  bool meets_goal() const {
    if (!of->goal) return true;
    return score &&
           (of->goal->is_upper ? score->median <= of->goal->bound : score->median >= of->goal->bound);
  }
};

// A machine's speed drifts, so the two sides alternate in short runs, and each ratio is of one pair.
struct samples {
  void add_round();
  outcome medians() const;

  row const *of;
  std::vector<double> ours;
  std::vector<double> theirs;
  std::vector<double> scores;
};

double in_unit(row const &what, double figure);

}  // namespace bench
