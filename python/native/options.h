#pragma once

#include <verbena/connect.h>

#include "binding.h"

namespace verbena::python {

template <class Duration>
Duration from_seconds(double seconds) {
  constexpr double thirty_years = 1e9;  // stands for infinity, and overflows no clock
  if (!(seconds >= 0)) throw py::value_error("a time in seconds must not be negative or NaN");
  return std::chrono::ceil<Duration>(std::chrono::duration<double>(std::min(seconds, thirty_years)));
}

// From a `QueuePairOptions`, or None.
qp_options qp_options_of(py::handle given);
via via_of(std::string_view name);

// The options that connections, clients and services have in common.
template <class Options>
Options common_options(std::string_view way, pd *domain, py::handle pair, double timeout) {
  Options options;
  options.via = via_of(way);
  if (domain != nullptr) {
    auto const shared = domain->shared_from_this();
    options.pd = shared;
  }
  options.qp = qp_options_of(pair);
  options.timeout = from_seconds<std::chrono::milliseconds>(timeout);
  return options;
}

// Defines a function whose arguments are an address, those of `common_options`, and `more`.
template <class Function, class... More>
void def_opener(py::module_ &module, char const *name, Function function, More const &...more) {
  module.def(name, function, "address"_a, py::kw_only(), "via"_a = "rdma_cm", "pd"_a = py::none(),
             "options"_a = py::none(), "timeout"_a = 10.0, more...);
}

}  // namespace verbena::python
