#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <string>

namespace soft {

[[noreturn, gnu::cold]] void fail_because(int code, std::string why);

// How a verb is refused. The exported function turns the code into its own convention, and --check prints the
// reason. Only fail() makes one, so none can lack a reason.
class failure {
 public:
  int code;
  std::string why;
  bool is_misuse = false;  // no correct program would try that

 private:
  friend void fail_because(int code, std::string why);
  failure(int number, std::string reason) : code(number), why(std::move(reason)) {}
};

template <class... Values>
using reason = fmt::format_string<Values const &...>;

template <class... Values>
[[noreturn, gnu::cold]] void fail(int code, reason<Values...> why, Values const &...values) {
  fail_because(code, fmt::format(why, values...));
}

template <class... Values>
void require(bool holds, int code, reason<Values...> why, Values const &...values) {
  if (!holds) fail(code, why, values...);
}

// With EINVAL.
template <class... Values>
void require(bool holds, reason<Values...> why, Values const &...values) {
  if (!holds) fail(EINVAL, why, values...);
}

template <class... Values>
[[noreturn]] void fail_for_misuse(int code, reason<Values...> why, Values const &...values) try {
  fail(code, why, values...);
} catch (failure &refusal) {
  refusal.is_misuse = true;
  throw;
}

// With errno, and the limit of the process that it points at.
[[noreturn, gnu::cold]] void fail_in(char const *system_call);

// Passes on the result of a system call that succeeded.
template <class Result>
Result checked(Result result, char const *system_call) {
  if (result < 0) fail_in(system_call);
  return result;
}

}  // namespace soft
