#include "connection.h"
#include "options.h"
#include "resident.h"

namespace verbena::python {
namespace {

using maybe_immediate = std::optional<std::uint32_t>;

// Gives `function` a slice if the memory is registered, and otherwise its bytes.
template <class Work = qp::transfer>
py::object operate(connection const &self, py::handle buffer, use wanted, auto function) {
  auto const local = memory_in(*self.pair->pd_ptr(), buffer, wanted);
  Work work =
      local.is_registered ? function(*self.pair, local.range) : function(*self.pair, local.range.bytes());
  return coroutine(self.owner, std::move(work), {self.pair, local.kept});
}

py::object send_from(connection const &self, py::handle data, maybe_immediate imm) {
  return operate(self, data, use::source, [&](qp &pair, auto local) {
    return imm ? qp::transfer(pair.send_with_imm(local, *imm)) : qp::transfer(pair.send(local));
  });
}

py::object write_from(connection const &self, remote_mr const &remote, py::handle data, maybe_immediate imm) {
  return operate(self, data, use::source, [&](qp &pair, auto local) {
    return imm ? qp::transfer(pair.write_with_imm(remote, local, *imm)) : pair.write(remote, local);
  });
}

py::object read_into(connection const &self, remote_mr const &remote, py::handle into) {
  return operate(self, into, use::destination,
                 [&](qp &pair, auto local) { return pair.read(remote, local); });
}

py::object recv_into(connection const &self, py::handle into) {
  return operate<qp::reception>(self, into, use::destination,
                                [](qp &pair, auto local) { return pair.recv(local); });
}

py::object next_message(connection const &self) {
  return coroutine(self.owner, self.pair->receive(), {self.pair}, [](message taken) {
    auto const kept = std::make_shared<message>(std::move(taken));
    return received{kept, kept->bytes(), kept->immediate()};
  });
}

// `function` is given the place for the old value, which the coroutine gives.
py::object atomically(connection const &self, auto function) {
  auto const old = std::make_shared<std::uint64_t>();
  return coroutine(self.owner, function(*self.pair, std::span(old.get(), 1)), {self.pair, old},
                   [old](std::size_t) { return *old; });
}

template <auto Add>
py::object move_pages(connection &self, remote_mr const &remote, py::handle remote_pages, py::handle local,
                      py::handle local_pages, std::size_t page_size) {
  // Whoever uses the spare holds it, until it has been cleared.
  if (self.spare.use_count() != 1) self.spare = std::make_shared<held_batch>(self);
  auto const pages = self.spare;
  keeper const clears_it(nullptr, [pages](std::nullptr_t) { pages->clear(); });
  std::invoke(Add, *pages, remote, remote_pages, local, local_pages, page_size);
  return pages->submit(clears_it);
}

py::object lend_buffer(connection const &self, py::handle buffer, unsigned flags) {
  auto const rights = rights_of(flags);
  auto const local = memory_in(*self.pair->pd_ptr(), buffer, use_for(rights));
  auto work = local.is_registered ? self.pair->lend(local.range, rights)
                                  : self.pair->lend(local.range.addr(), local.range.length(), rights);
  return coroutine(self.owner, std::move(work), {self.pair, local.kept},
                   [kept = local.kept](grant made) { return lent{kept, std::move(made)}; });
}

py::dict counters_of(queue_stats const &queue) {
  return py::dict("operations"_a = queue.operations, "bytes"_a = queue.bytes, "failures"_a = queue.failures,
                  "waits"_a = queue.waits, "in_flight"_a = queue.in_flight);
}

void bind_queue_pairs(py::module_ &module) {
  closed_by_async_with(
      sealed_class<connection>(module, "QueuePair", "A reliable connection. Dropping it closes it."))
      .def("send", &send_from, "data"_a, py::kw_only(), "immediate"_a = py::none())
      .def("receive", &next_message)
      .def("recv_into", &recv_into, "into"_a)
      .def("write", &write_from, "remote"_a, "data"_a, py::kw_only(), "immediate"_a = py::none())
      .def("read", &read_into, "remote"_a, "into"_a)
      .def(
          "fetch_and_add",
          [](connection const &self, remote_mr const &remote, std::uint64_t add) {
            return atomically(self, [&](qp &pair, auto old) { return pair.fetch_and_add(remote, old, add); });
          },
          "remote"_a, "add"_a)
      .def(
          "compare_and_swap",
          [](connection const &self, remote_mr const &remote, std::uint64_t compare, std::uint64_t swap) {
            return atomically(
                self, [&](qp &pair, auto old) { return pair.compare_and_swap(remote, old, compare, swap); });
          },
          "remote"_a, "compare"_a, "swap"_a)
      .def("write_pages", &move_pages<&held_batch::write_pages>, "remote"_a, "remote_pages"_a, "local"_a,
           "local_pages"_a, py::kw_only(), "page_size"_a)
      .def("read_pages", &move_pages<&held_batch::read_pages>, "remote"_a, "remote_pages"_a, "local"_a,
           "local_pages"_a, py::kw_only(), "page_size"_a)
      .def("batch", [](connection const &self) { return std::make_shared<held_batch>(self); })
      .def("lend", &lend_buffer, "buffer"_a, "access"_a)
      .def("close",
           [](connection const &self) {
             self.owner.check();  // It closes even if it is never awaited.
             return closing(self.owner, self.pair->close(), {self.pair});
           })
      .def("closed",
           [](connection const &self) {
             return coroutine(self.owner, self.pair->closed(), {self.pair}, &name_of);
           })
      .def("stats",
           [](connection const &self) {
             self.owner.check();
             auto const both = self.pair->stats();
             return py::dict("send_queue"_a = counters_of(both.send_queue),
                             "recv_queue"_a = counters_of(both.recv_queue));
           })
      .def_property_readonly("pd", [](connection const &self) { return self.pair->pd_ptr(); })
      .def_property_readonly("peer_address", [](connection const &self) { return self.pair->peer_address(); })
      .def_property_readonly("user_data",
                             [](connection const &self) { return to_bytes(self.pair->user_data()); });
}

connection connection_of(std::shared_ptr<qp> pair) { return {std::move(pair)}; }

// `Open` is given the address and the options, and copies them.
template <py::object (*Open)(std::string_view, connection_options const &)>
py::object with_options(std::string const &address, std::string const &way, pd *domain, py::handle pair,
                        double timeout, std::string const &device, py::handle user_data) {
  auto options = common_options<connection_options>(way, domain, pair, timeout);
  auto const greeting = copy_of<std::uint8_t>(user_data);
  options.device = device;
  options.user_data = greeting;
  return Open(address, options);
}

py::object connect_to(std::string_view address, connection_options const &options) {
  return coroutine({}, connect(address, options), {}, &connection_of);
}

py::object listen_on(std::string_view address, connection_options const &options) {
  return coroutine({}, resident<listener>::of(listen(address, options)));
}

}  // namespace

void bind_connections(py::module_ &module) {
  bind_queue_pairs(module);

  using held = resident<listener>;
  closed_by_async_with(
      sealed_class<held>(module, "Listener", "Accepts connections until it is closed or dropped."))
      .def("accept",
           [](held &self) {
             return coroutine(self.owner, self.get()->accept(), {self.shared_from_this()}, &connection_of);
           })
      .def("close", by_reference(&held::close))
      .def_property_readonly("address", [](held const &self) { return self.get()->address(); })
      .def_property_readonly("port", [](held const &self) { return self.get()->port(); });

  def_opener(module, "connect", &with_options<connect_to>, "device"_a = "", "user_data"_a = py::bytes());
  def_opener(module, "listen", &with_options<listen_on>, "device"_a = "", "user_data"_a = py::bytes());
}

}  // namespace verbena::python
