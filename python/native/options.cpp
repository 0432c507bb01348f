#include "options.h"

namespace verbena::python {
namespace {

template <class T>
struct field {
  static T from(py::handle value) { return value.cast<T>(); }
};
template <class Rep, class Period>
struct field<std::chrono::duration<Rep, Period>> {
  static auto from(py::handle value) {
    return from_seconds<std::chrono::duration<Rep, Period>>(value.cast<double>());
  }
};
template <class T>
struct field<std::optional<T>> : field<T> {};

template <class T>
void read_field(py::handle options, char const *name, T &into) {
  py::object const value = options.attr(name);
  try {
    if (!value.is_none()) into = field<T>::from(value);
  } catch (py::cast_error const &) {
    throw py::type_error(std::string(py::str("the option {} cannot be {!r}").format(name, value)));
  }
}

}  // namespace

qp_options qp_options_of(py::handle given) {
  qp_options options;
  if (given.is_none()) return options;
  if (!py::isinstance(given, py::module_::import("verbena").attr("QueuePairOptions")))
    throw py::type_error("options must be a verbena.QueuePairOptions");
  read_field(given, "send_depth", options.send_depth);
  read_field(given, "recv_depth", options.recv_depth);
  read_field(given, "inline_size", options.inline_size);
  read_field(given, "message_size", options.message_size);
  read_field(given, "ahead", options.ahead);
  read_field(given, "ack_timeout", options.ack_timeout);
  read_field(given, "retries", options.retries);
  read_field(given, "rnr_delay", options.rnr_delay);
  read_field(given, "rnr_retries", options.rnr_retries);
  read_field(given, "keep_alive", options.keep_alive);
  read_field(given, "grace", options.grace);
  read_field(given, "gid_index", options.gid_index);
  read_field(given, "mtu", options.mtu);
  read_field(given, "read_depth", options.read_depth);
  read_field(given, "traffic_class", options.traffic_class);
  read_field(given, "service_level", options.service_level);
  read_field(given, "pkey_index", options.pkey_index);
  return options;
}

via via_of(std::string_view name) {
  if (name == "rdma_cm") return via::rdma_cm;
  if (name == "tcp") return via::tcp;
  throw py::value_error("via must be 'rdma_cm' or 'tcp'");
}

}  // namespace verbena::python
