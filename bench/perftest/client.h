#pragma once

#include <verbena/connect.h>

#include <string>

#include "request.h"

namespace bench {

using microseconds = std::chrono::duration<double, std::micro>;

struct percentiles {
  microseconds p50;
  microseconds p99;
  microseconds p999;
};

// By nearest rank. There must be a sample.
percentiles percentiles_of(std::vector<microseconds> samples);

struct measurement {
  request asked;
  // Less than was asked for if either end was short of locked memory.
  std::uint32_t depth;
  std::string device;
  verbena::waiting waiting;
  verbena::waiting server_waiting;
  // For a send, half of a round trip. Otherwise, from the await to its end.
  percentiles latency;
  double operations_per_second;

  bool was_lowered() const { return depth < asked.depth; }
  double bytes_per_second() const { return operations_per_second * asked.size; }
};

// Connects, measures and closes, on a loop whose policy is `waiting`. Throws if any data is wrong.
verbena::task<measurement> measure(std::string_view address, verbena::connection_options const &options,
                                   request asked, verbena::waiting waiting);

}  // namespace bench
