#pragma once

#include <filesystem>

namespace cli::cp {

// An unused name in a folder. Whatever has it is removed when this ends, or when a signal that can be caught
// ends the process. There may be one at a time.
class hidden_name {
 public:
  explicit hidden_name(std::filesystem::path const &folder);
  hidden_name(hidden_name const &) = delete;
  ~hidden_name();

  char const *c_str() const { return path_.c_str(); }

 private:
  std::filesystem::path path_;
};

}  // namespace cli::cp
