#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace cli {

struct thorough_options {
  // Empty for the first that works.
  std::string device;
  // The names of the features to try.
  std::vector<std::string> features;
  std::chrono::seconds timeout;
  bool as_json = false;
};

// Tries each feature in a process of its own, and prints a report that is fit to be sent to a stranger.
// Throws, after that, if a check failed.
void examine_thoroughly(thorough_options const &options);

}  // namespace cli
