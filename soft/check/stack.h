#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace soft::check {

// Return addresses, the innermost first.
struct stack {
  static stack here();

  // A line for each frame outside the device, each after `indent`.
  std::string lines(std::string_view indent) const;
  bool passes_through(std::string_view library) const;

  std::vector<void *> frames;
};

}  // namespace soft::check
