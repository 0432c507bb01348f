#pragma once

#include "check/layer.h"
#include "check/trace/tables.h"

namespace soft::abi {

// Lays --check and --trace over a new table of operations. With neither, its calls go straight to the device.
template <class Table>
void add_layers(Table &table) {
  if (diagnostics::wanted().check) check::cover(table);
  if (diagnostics::wanted().trace) trace::cover(table);
}

}  // namespace soft::abi
