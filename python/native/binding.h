#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <memory>
#include <span>
#include <string>
#include <system_error>

namespace verbena::python {

namespace py = pybind11;
using namespace py::literals;

// Keeps something alive. The last one may run any Python code, and so is never dropped in a turn of the loop.
using keeper = std::shared_ptr<void>;

// A class that only the module can make. Python would otherwise get at an object that was never constructed,
// through `__new__`, a subclass or `pickle`.
template <class T, class... Extra>
auto sealed_class(py::module_ &module, char const *name, Extra const &...extra) {
  py::custom_type_setup const no_instances(
      [](PyHeapTypeObject *type) { type->ht_type.tp_flags |= Py_TPFLAGS_DISALLOW_INSTANTIATION; });
  py::class_<T, std::shared_ptr<T>> made(module, name, py::is_final(), no_instances, extra...);
  made.def("__reduce__",
           [name](py::handle) { throw py::type_error(std::string("cannot pickle or copy a ") + name); });
  return made;
}

// pybind11 would call a member function on a null pointer if it were given None.
template <class Result, class T, class... Arguments>
auto by_reference(Result (T::*method)(Arguments...)) {
  return [method](T &self, Arguments... arguments) { return (self.*method)(arguments...); };
}

template <class Bytes>
py::bytes to_bytes(Bytes const &bytes) {
  return {reinterpret_cast<char const *>(std::data(bytes)), std::size(bytes)};
}

// What `Error.code` gives.
std::string name_of(std::error_code code);

void bind_errors();
void bind_loop(py::module_ &module);
void bind_memory(py::module_ &module);
void bind_batches(py::module_ &module);
void bind_connections(py::module_ &module);
void bind_channels(py::module_ &module);
void bind_calls(py::module_ &module);

}  // namespace verbena::python
