#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace bench {

// The two cores that the two ends of every measurement are pinned to.
using cores = std::array<int, 2>;

// The first two that this process may use; the same one twice if there is no other.
cores default_cores();
void pin_to(int core);

// Throws `errno` if the result of a system call is negative.
int or_throw(int result, std::string const &what);

// Lines of text between a process and its child.
class line_socket {
 public:
  explicit line_socket(int descriptor) : descriptor_(descriptor) {}

  int descriptor() const { return descriptor_; }
  void write_line(std::string text) const;
  // Empty once the other end has closed.
  std::optional<std::string> next_line() const;
  // Throws if there is none.
  std::string read_line() const;

 private:
  int descriptor_;
};

// A forked process, whose standard output also goes to the socket. Destroying it kills it.
class child : public line_socket {
 public:
  // An exception from `body` is printed, and becomes a failing status.
  explicit child(std::function<void(line_socket const &parent)> const &body);
  child(child const &) = delete;
  ~child();

  pid_t pid() const { return pid_; }
  // Waits for it to end, and throws unless it succeeded.
  void finish();

 private:
  pid_t pid_;
};

// Runs `body` in a process with user, network, PID and mount namespaces of its own. Ours must have one
// thread.
void in_container(std::function<void()> const &body);

// Replaces this process with a program from the path.
[[noreturn]] void become(std::vector<std::string> words);
bool is_installed(std::string const &program);

}  // namespace bench
