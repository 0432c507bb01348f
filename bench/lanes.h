#pragma once

#include <verbena/scope.h>

namespace bench {

// Runs `lane(0)` to `lane(count - 1)` side by side, which is how a user keeps that many operations in flight.
template <class Lane>
verbena::task<void> in_lanes(std::size_t count, Lane lane) {
  verbena::scope lanes;
  for (std::size_t index = 0; index < count; ++index) lanes.spawn(lane(index));
  co_await lanes.join();
}

}  // namespace bench
