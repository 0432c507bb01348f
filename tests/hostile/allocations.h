#pragma once

#include <cstddef>

namespace hostile {

// How often this thread has called operator new.
std::size_t allocations();
// How often it has thrown.
std::size_t throws();

}  // namespace hostile
