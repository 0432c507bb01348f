#pragma once

#include <cstddef>

namespace hostile {

// How often this thread has called operator new.
std::size_t allocations();

}  // namespace hostile
