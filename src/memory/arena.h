#pragma once

#include "memory/mapped_file.h"

namespace verbena::detail {

// Zeroed memory, carved from one of a few large memfds: a peer on the soft device maps each of those once.
owned_memory carve_from_arena(std::size_t size);

}  // namespace verbena::detail
