#pragma once

#include "row.h"

namespace bench {

// That workload of python_workloads.py. Empty if the Python package is not built.
workload in_python(std::string const &name);

}  // namespace bench
