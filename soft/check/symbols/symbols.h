#pragma once

#include <cstddef>

// Where a return address of this process lies in the source. What is not known is null, or 0.
struct verbena_source_place {
  char const *function;
  char const *file;
  int line;
};

// In libverbena-symbols. Calls `each` for the frames in turn, inlined ones too; a place is good only during
// that call.
extern "C" void verbena_soft_symbolize(void *const *frames, std::size_t count, void *context,
                                       void (*each)(void *context, void *frame,
                                                    verbena_source_place const &place));
