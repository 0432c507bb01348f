#pragma once

#include <filesystem>

namespace soft {

// A folder that stands for the root, with what /sys and /dev would have of the devices as they are now. It is
// named after its contents, so that processes share it and a user has few.
std::filesystem::path sysfs_tree();

}  // namespace soft
