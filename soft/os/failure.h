#pragma once

#include <cerrno>

namespace soft {

// How a verb fails. The exported function turns it into its own convention.
struct failure {
  int code;
};

[[noreturn]] inline void fail(int code) { throw failure{code}; }

inline void require(bool holds, int code = EINVAL) {
  if (!holds) fail(code);
}

// Passes on the result of a system call that succeeded.
template <class Result>
Result checked(Result result) {
  if (result < 0) fail(errno);
  return result;
}

}  // namespace soft
