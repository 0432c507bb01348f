#include "regions.h"

#include <verbena/connect.h>

namespace verbena::python {
namespace {

std::shared_ptr<local_mr> register_memory(pd &domain, memory const &borrowed, access rights) {
  struct registration {
    keeper kept;  // first, so that it outlives the key
    local_mr mr;
  };
  auto const made = std::make_shared<registration>(
      registration{borrowed.kept, domain.reg_mr(borrowed.range.addr(), borrowed.range.length(), rights)});
  return {made, &made->mr};
}

template <class Range>
Range part_of(Range const &range, py::ssize_t offset, std::optional<py::ssize_t> length) {
  if (offset < 0 || length.value_or(0) < 0)
    throw error(errc::out_of_bounds, "a slice has no negative offset or length");
  auto const rest = range.slice(static_cast<std::size_t>(offset));
  return length ? range.slice(static_cast<std::size_t>(offset), static_cast<std::size_t>(*length)) : rest;
}

// C++ may be given a longer buffer. Here the bytes are a message, which may be anything else.
remote_mr deserialize_remote(py::handle data) {
  auto const bytes = copy_of(data);
  if (bytes.size() != remote_mr::serialized_size && bytes.size() != remote_grant::serialized_size)
    throw py::value_error(std::to_string(bytes.size()) +
                          " bytes are not what a region's or a grant's serialize() gives");
  return remote_mr::deserialize(bytes);
}

remote_mr remote_of(region const &local) {
  return {local.range.addr(), local.range.length(), local.whole->rkey()};
}

py::buffer_info describe_bytes(std::span<std::byte> bytes, bool is_writable) {
  return {bytes.data(), 1, "B", static_cast<py::ssize_t>(bytes.size()), !is_writable};
}

void bind_regions(py::module_ &module) {
  sealed_class<remote_mr>(module, "RemoteRegion", "A range of a peer's memory, and the key to it.")
      .def_static("deserialize", &deserialize_remote, "data"_a)
      .def("__repr__",
           [](remote_mr const &self) { return py::str("<RemoteRegion of {} bytes>").format(self.length()); })
      .def("serialize", [](remote_mr const &self) { return to_bytes(self.serialize()); })
      .def("slice", &part_of<remote_mr>, "offset"_a, "length"_a = py::none())
      .def("__len__", [](remote_mr const &self) { return self.length(); });

  sealed_class<region>(module, "Region", "Registered memory, and a buffer of bytes.", py::buffer_protocol())
      .def_buffer([](region &self) { return describe_bytes(self.range.bytes(), self.is_writable); })
      .def("__repr__",
           [](region const &self) { return py::str("<Region of {} bytes>").format(self.range.length()); })
      .def("remote", &remote_of)
      .def("serialize", [](region const &self) { return to_bytes(remote_of(self).serialize()); })
      .def(
          "slice",
          [](region const &self, py::ssize_t offset, std::optional<py::ssize_t> length) {
            return region{self.whole, part_of(self.range, offset, length), self.domain, self.is_writable};
          },
          "offset"_a, "length"_a = py::none())
      .def("__len__", [](region const &self) { return self.range.length(); });
}

void bind_domains(py::module_ &module) {
  sealed_class<pd>(module, "Domain", "A protection domain: its regions work with its connections.")
      .def(
          "allocate",
          [](pd &self, std::size_t size, unsigned flags) {
            auto const whole = self.allocate(size, rights_of(flags));
            return region{whole, whole->slice(), &self, true};
          },
          "size"_a, "access"_a = 0)
      .def(
          "register",
          [](pd &self, py::handle buffer, unsigned flags) {
            auto const rights = rights_of(flags);
            auto const whole = register_memory(self, borrow(buffer, use_for(rights)), rights);
            return region{whole, whole->slice(), &self, allows(rights, access::local_write)};
          },
          "buffer"_a, "access"_a = static_cast<unsigned>(access::local_write))
      .def_property_readonly("device", [](pd const &self) { return self.device_ptr()->name(); });
  module.def("domain_for", &domain_for, "address"_a);
}

void bind_messages(py::module_ &module) {
  sealed_class<received>(module, "Message", "A buffer of the library's, with a message.",
                         py::buffer_protocol())
      .def_buffer([](received &self) { return describe_bytes(self.bytes, true); })
      .def_readonly("immediate", &received::immediate)
      .def("__len__", [](received const &self) { return self.bytes.size(); })
      // Otherwise an empty message would end `while message := await channel.recv()`.
      .def("__bool__", [](received const &) { return true; })
      .def("__eq__", [](py::object const &self,
                        py::handle other) { return py::memoryview(self).attr("__eq__")(other); })
      .def("__repr__", [](received const &self) {
        return py::str("<Message of {} bytes: {!r}>")
            .format(self.bytes.size(),
                    to_bytes(self.bytes.first(std::min<std::size_t>(self.bytes.size(), 32))));
      });
}

void revoke(lent &self) {
  self.grant.revoke();
  self.kept.reset();
}

void bind_grants(py::module_ &module) {
  sealed_class<lent>(module, "Grant", "A peer's access to one buffer, until it is revoked or dropped.")
      .def("remote", [](lent const &self) { return self.grant.remote().range(); })
      .def("serialize", [](lent const &self) { return to_bytes(self.grant.remote().serialize()); })
      .def("revoke", &revoke)
      .def("__enter__", [](py::object self) { return self; })
      .def("__exit__", [](lent &self, py::args const &) { revoke(self); });
}

}  // namespace

access rights_of(unsigned flags) {
  auto const rights = static_cast<access>(flags);
  if (!allows(access::all | access::on_demand | access::relaxed_ordering, rights))
    throw py::value_error("access must be made of verbena.Access's flags");
  bool const peer_writes = (flags & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  return peer_writes ? rights | access::local_write : rights;
}

memory memory_in(pd const &domain, py::handle object, use wanted) {
  if (py::isinstance<region>(object)) {
    auto const &given = object.cast<region const &>();
    if (given.domain == &domain && (given.is_writable || wanted == use::source))
      return {given.range, given.whole, true};
  }
  return borrow(object, wanted);
}

memory registered_in(pd &domain, py::handle object, use wanted) {
  auto found = memory_in(domain, object, wanted);
  if (found.is_registered) return found;
  auto const whole =
      register_memory(domain, found, wanted == use::source ? access::none : access::local_write);
  return {whole->slice(), whole, true};
}

void bind_memory(py::module_ &module) {
  bind_regions(module);
  bind_domains(module);
  bind_messages(module);
  bind_grants(module);
}

}  // namespace verbena::python
