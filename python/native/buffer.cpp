#include "buffer.h"

namespace verbena::python {
namespace {

// DLPack's DLTensor, with which the contents of a "dltensor" capsule begin.
struct dlpack_tensor {
  std::byte *data;
  std::int32_t device_type;
  std::int32_t device_id;
  std::int32_t dimensions;
  std::uint8_t type_code;
  std::uint8_t bits;
  std::uint16_t lanes;
  std::int64_t const *shape;
  std::int64_t const *strides;  // in elements; null if it is contiguous
  std::uint64_t byte_offset;
};
constexpr std::int32_t dlpack_cpu = 1;
constexpr std::int32_t dlpack_pinned_cpu = 3;

[[noreturn]] void refuse_strides() {
  throw py::buffer_error("the buffer is not contiguous in C order: copy it, as numpy.ascontiguousarray does");
}

// In a struct's format, the names of fields stand between colons.
bool holds_objects(std::string_view format) {
  bool is_name = false;
  for (char const each : format) {
    if (each == ':') is_name = !is_name;
    if (each == 'O' && !is_name) return true;
  }
  return false;
}

memory borrow_buffer(py::handle object, use wanted) {
  struct exported : Py_buffer {
    exported() : Py_buffer{} {}
    exported(exported const &) = delete;
    ~exported() { PyBuffer_Release(this); }
  };
  auto const view = std::make_shared<exported>();
  if (PyObject_GetBuffer(object.ptr(), view.get(), PyBUF_FULL_RO) != 0) {
    // No format names some of NumPy's types, such as dates and bfloat16.
    py::error_already_set refusal;
    auto const has_objects = py::getattr(py::getattr(object, "dtype", py::none()), "hasobject", py::none());
    if (!has_objects.is(py::bool_(false))) throw std::move(refusal);
    if (PyObject_GetBuffer(object.ptr(), view.get(), PyBUF_INDIRECT) != 0) throw py::error_already_set();
  }
  if (PyBuffer_IsContiguous(view.get(), 'C') == 0) refuse_strides();
  if (view->format != nullptr && holds_objects(view->format))
    throw py::type_error("the buffer holds Python objects, whose bytes are only pointers");
  if (wanted == use::destination && view->readonly != 0)
    throw py::buffer_error(
        "the buffer is read-only, and this would let the device write to it; to register it, give "
        "Access.REMOTE_READ or Access.NONE");
  return {{view->buf, static_cast<std::size_t>(view->len), 0}, view};
}

// The capsule is left unconsumed, so that its own destructor releases the tensor.
memory borrow_tensor(py::handle object) {
  auto const capsule = std::make_shared<py::object>(object.attr("__dlpack__")());
  auto const *const tensor = static_cast<dlpack_tensor *>(PyCapsule_GetPointer(capsule->ptr(), "dltensor"));
  if (tensor == nullptr) throw py::error_already_set();
  if (tensor->device_type != dlpack_cpu && tensor->device_type != dlpack_pinned_cpu)
    throw py::buffer_error("the tensor is not in the CPU's memory");
  std::int64_t elements = 1;
  bool has_gaps = false;
  for (auto axis = tensor->dimensions - 1; axis >= 0; --axis) {
    has_gaps |= tensor->strides != nullptr && tensor->shape[axis] > 1 && tensor->strides[axis] != elements;
    elements *= tensor->shape[axis];
  }
  if (has_gaps && elements != 0) refuse_strides();
  auto const bits = static_cast<std::size_t>(elements) * tensor->bits * tensor->lanes;
  return {{tensor->data + tensor->byte_offset, (bits + 7) / 8, 0}, capsule};
}

}  // namespace

memory borrow(py::handle object, use wanted) {
  if (PyObject_CheckBuffer(object.ptr()) != 0) return borrow_buffer(object, wanted);
  if (py::hasattr(object, "__dlpack__")) return borrow_tensor(object);
  throw py::type_error(std::string("expected a buffer, such as bytes, a NumPy array or a Region, not ") +
                       Py_TYPE(object.ptr())->tp_name);
}

}  // namespace verbena::python
