#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>

#include "check/trace/show.h"
#include "os/kept_errno.h"
#include "settings/diagnostics.h"

// The first line of an exported function. Under --trace it calls the function again, and prints the outcome.
#define TRACE_VERB(verb, ...)    \
  if (soft::trace::intercepts()) \
  return soft::trace::reenter(#verb, #__VA_ARGS__, verb __VA_OPT__(, ) __VA_ARGS__)

namespace soft::trace {

// One line on standard error, which begins with the process and the thread.
void print(std::string_view line);

// `names` are those of the arguments, separated by commas.
void print_call(std::string_view verb, std::string_view names, std::initializer_list<std::string> arguments,
                std::string_view outcome);

// The outcome of a call that returned this, under either convention for errors.
std::string status_text(std::int64_t status, int error);
std::string null_text(int error);

// Calls `function`, and then prints one line for it.
template <class Result, class... Parameters>
Result call(std::string_view verb, std::string_view names, Result (*function)(Parameters...),
            std::type_identity_t<Parameters>... arguments) {
  if constexpr (std::is_void_v<Result>) {
    function(arguments...);
    kept_errno const error;
    print_call(verb, names, {show(arguments)...}, "");
  } else {
    Result const result = function(arguments...);
    kept_errno const error;
    if constexpr (std::is_pointer_v<Result>) {
      print_call(verb, names, {show(arguments)...},
                 result == nullptr ? null_text(error.value()) : show_created(result));
    } else if constexpr (std::is_signed_v<Result>) {
      // A channel that had no event: programs ask in a loop.
      if (result == -1 && error.value() == EAGAIN) return result;
      print_call(verb, names, {result == 0 ? show_output(arguments) : show(arguments)...},
                 status_text(result, error.value()));
    } else {
      print_call(verb, names, {show(arguments)...}, show(result));
    }
    return result;
  }
}

inline thread_local bool is_reentering = false;

inline bool intercepts() { return diagnostics::wanted().trace && !std::exchange(is_reentering, false); }

template <class Result, class... Parameters>
Result reenter(std::string_view verb, std::string_view names, Result (*function)(Parameters...),
               std::type_identity_t<Parameters>... arguments) {
  is_reentering = true;
  return call(verb, names, function, arguments...);
}

}  // namespace soft::trace
