#include <verbena/channel.h>

#include "connection.h"

namespace verbena::python {
namespace {

struct held_channel {
  std::shared_ptr<channel> open;
  python::owner owner;

  memory memory_for(py::handle buffer, use wanted) const {
    return memory_in(*open->qp_ptr()->pd_ptr(), buffer, wanted);
  }
};

py::object open_channel(connection const &over, std::size_t longest, std::size_t small,
                        std::uint32_t window) {
  return coroutine(over.owner, channel::open(over.pair, {longest, small, window}), {over.pair},
                   [](channel opened) { return held_channel{std::make_shared<channel>(std::move(opened))}; });
}

std::optional<received> received_from(std::optional<channel::message> taken) {
  if (!taken) return std::nullopt;
  auto const kept = std::make_shared<channel::message>(std::move(*taken));
  return received{kept, kept->bytes()};
}

}  // namespace

void bind_channels(py::module_ &module) {
  channel_options const defaults;
  closed_by_async_with(sealed_class<held_channel>(
                           module, "Channel", "Messages of any size, in order. Dropping it closes its QP."),
                       "close_channel")
      .def("__aiter__", [](py::object self) { return self; })
      .def("__anext__", [](py::object const &self) { return driver_function("next_message")(self); })
      .def_static("open", &open_channel, "qp"_a, py::kw_only(), "longest"_a = defaults.longest,
                  "small"_a = defaults.small, "window"_a = defaults.window)
      .def(
          "send",
          [](held_channel const &self, py::handle data) {
            auto const local = self.memory_for(data, use::source);
            return coroutine(self.owner, self.open->send(local.range), {self.open, local.kept});
          },
          "data"_a)
      .def("recv",
           [](held_channel const &self) {
             return coroutine(self.owner, self.open->recv(), {self.open}, &received_from);
           })
      .def(
          "recv_into",
          [](held_channel const &self, py::handle into) {
            auto const local = self.memory_for(into, use::destination);
            return coroutine(self.owner, self.open->recv(local.range), {self.open, local.kept});
          },
          "into"_a)
      .def("close",
           [](held_channel const &self) { return closing(self.owner, self.open->close(), {self.open}); })
      .def_property_readonly(
          "qp", [](held_channel const &self) { return connection{self.open->qp_ptr(), self.owner}; });
}

}  // namespace verbena::python
