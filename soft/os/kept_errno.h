#pragma once

#include <cerrno>

namespace soft {

// For work that follows a verb, and must not disturb the error that the verb left.
class kept_errno {
 public:
  kept_errno() = default;
  kept_errno(kept_errno const &) = delete;
  ~kept_errno() { errno = value_; }

  int value() const { return value_; }

 private:
  int value_ = errno;
};

}  // namespace soft
