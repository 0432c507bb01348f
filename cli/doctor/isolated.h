#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace cli {

// Gives what `work` returns in a forked process. Throws `std::runtime_error` if it throws, crashes or is
// still running at the deadline. The caller must have no device open, since a child cannot use its parent's.
std::string in_own_process(std::chrono::milliseconds deadline, std::function<std::string()> const &work);

}  // namespace cli
