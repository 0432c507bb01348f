#pragma once

#include "queue/work_builder.h"

namespace soft {

// Calls `each` with every request of a batch that is not yet posted, and with its list.
template <class Each>
void for_each_request(work_builder const &batch, Each each) {
  std::span<ibv_sge const> entries = batch.listed_entries();
  for (auto const &request : batch.requests()) {
    auto const count = static_cast<std::size_t>(request.num_sge);
    each(request, entries.first(count));
    entries = entries.subspan(count);
  }
}

}  // namespace soft
