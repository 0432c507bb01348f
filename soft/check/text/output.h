#pragma once

#include <string>
#include <string_view>

namespace soft::text {

// Writes to standard error in one piece, so that threads and processes do not mix their lines. Keeps errno.
void write_whole(std::string_view lines);

// Text that is not ours, with whatever a terminal would obey escaped.
std::string harmless(std::string_view foreign);

}  // namespace soft::text
