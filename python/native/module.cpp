#include "binding.h"

PYBIND11_MODULE(_native, module) {
  using namespace verbena::python;
  bind_errors();
  bind_loop(module);
  bind_memory(module);
  bind_batches(module);
  bind_connections(module);
  bind_channels(module);
  bind_calls(module);
}
