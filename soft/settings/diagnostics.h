#pragma once

#include <cstdlib>
#include <string_view>

namespace soft {

inline constexpr char const *check_variable = "VERBENA_CHECK";
inline constexpr char const *trace_variable = "VERBENA_TRACE";
// The files, one a line, that each `verbena run --error-exitcode` around us will look into. An error adds a
// byte.
inline constexpr char const *tally_variable = "VERBENA_ERROR_FILES";

// Which layers lie over the device. A process decides once, at its first verb.
struct diagnostics {
  static diagnostics const &wanted() {
    static diagnostics const only{is_set(check_variable), is_set(trace_variable)};
    return only;
  }

  bool check;
  bool trace;

 private:
  static bool is_set(char const *variable) {
    char const *value = std::getenv(variable);
    return value != nullptr && *value != '\0' && value != std::string_view("0");
  }
};

}  // namespace soft
