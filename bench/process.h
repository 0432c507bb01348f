#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <string>

namespace bench {

// The two cores that the two ends of every measurement are pinned to.
using cores = std::array<int, 2>;

// The first two that this process may use; the same one twice if there is no other.
cores default_cores();
void pin_to(int core);

// A forked process whose standard output comes back through a pipe. Destroying it kills it.
class child {
 public:
  // An exception from `body` is printed, and becomes a failing status.
  explicit child(std::function<void()> const &body);
  child(child const &) = delete;
  ~child();

  pid_t pid() const { return pid_; }
  // Throws if the output ends first.
  std::string read_line() const;
  // Waits for it to end, and throws unless it succeeded.
  void finish();

 private:
  pid_t pid_;
  int output_;
};

}  // namespace bench
