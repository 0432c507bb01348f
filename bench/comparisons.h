#pragma once

#include <optional>
#include <string>
#include <vector>

#include "workloads.h"

namespace bench {

enum class unit { microseconds, million_per_second, gigabytes_per_second };

// Verbena and a rival at the same work.
struct comparison {
  using runner = std::function<nanoseconds(load const &, cores const &)>;

  std::string name;
  bench::unit unit;
  load work;
  runner ours;
  std::string rival_name;
  runner rival;  // empty if it is not installed
};

std::vector<comparison> all_comparisons();

struct spread {
  double median;
  double least;
  double most;
};

// In the comparison's unit. The ratio is ours over the rival's.
struct figures {
  spread ours;
  std::optional<spread> rival;
  std::optional<spread> ratio;
};

// A machine's speed drifts, so the two alternate in short runs, and each ratio is of one pair.
figures measure(comparison const &what, unsigned rounds, cores const &on);

}  // namespace bench
