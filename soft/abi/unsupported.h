#pragma once

#include <cerrno>
#include <type_traits>

#include "abi/for_siblings.h"
#include "check/trace/call.h"

// What a function that we export and do not implement returns. exports.cmake writes those functions.
namespace soft::abi {

template <class Result, class... Parameters>
Result result_of(Result (*)(Parameters...));
template <class Result, class... Parameters>
Result result_of(Result (*)(Parameters..., ...));

// `status` is what the library's functions return for an error: its number, or -1. What only providers call,
// as they load, has no `name`.
template <class Result>
Result unsupported(char const *name, int status) {
  if (name != nullptr && diagnostics::wanted().trace)
    trace::print_call(name, "", {}, "unsupported (EOPNOTSUPP)");
  if (name != nullptr)
    verbena_soft_explain(name, EOPNOTSUPP, "the soft device does not have that function", false);
  errno = EOPNOTSUPP;
  if constexpr (std::is_integral_v<Result> && !std::is_same_v<Result, bool>) {
    return static_cast<Result>(status);
  } else {
    return Result();
  }
}

}  // namespace soft::abi
