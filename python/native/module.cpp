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
  // Assigning to `__class__` would have one class's methods run on another's object.
  for (auto const each : module.attr("__dict__").attr("values")()) {
    if (PyType_Check(each.ptr()))
      reinterpret_cast<PyTypeObject *>(each.ptr())->tp_flags |= Py_TPFLAGS_IMMUTABLETYPE;
  }
}
