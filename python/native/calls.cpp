#include <verbena/cancellation.h>
#include <verbena/rpc.h>

#include "options.h"
#include "regions.h"
#include "resident.h"

namespace verbena::python {
namespace {

using payload = std::vector<std::byte>;
using bytes_method = rpc::method<payload, payload>;
using held_client = resident<rpc::client>;

task<payload> call_through(held_client &client, std::string name, rpc::repeat repeats, payload request,
                           rpc::bulk bulk) {
  bytes_method const method(name, repeats);
  auto calling = client.get()->call(method, std::move(request), bulk);
  co_return co_await std::move(calling);
}

py::object make_call(held_client &self, std::string name, py::handle request, py::handle into,
                     py::handle source, bool is_idempotent) {
  auto const domain = self.get()->pd_ptr();
  auto const filled = into.is_none() ? memory() : memory_in(*domain, into, use::destination);
  auto const taken = source.is_none() ? memory() : memory_in(*domain, source, use::source);
  auto const repeats = is_idempotent ? rpc::repeat::idempotent : rpc::repeat::never;
  return coroutine(
      self.owner, call_through(self, std::move(name), repeats, copy_of(request), {filled.range, taken.range}),
      {self.shared_from_this(), filled.kept, taken.kept}, &to_bytes<payload>);
}

// A call that a Python handler is answering. Python may keep it for longer than the library's call lives.
struct incoming : std::enable_shared_from_this<incoming> {
  python::owner owner;
  std::shared_ptr<pd> domain;
  std::string peer_address;
  std::size_t into_length = 0;
  std::size_t source_length = 0;

  rpc::call *context = nullptr;  // null once it is answered or cancelled
  std::stop_source stop_transfers;
  std::size_t transfers = 0;
  event has_no_transfers;

  event is_answered;
  payload reply;
  std::optional<std::string> failure;
};

task<void> transfer_bulk(incoming &call, use direction, local_slice local, std::size_t offset) {
  if (call.context == nullptr)
    throw error(std::make_error_code(std::errc::operation_canceled),
                "the call has been answered or cancelled");
  auto work =
      direction == use::source ? call.context->push(local, offset) : call.context->pull(local, offset);
  ++call.transfers;
  call.has_no_transfers.reset();
  auto const outcome = co_await as_result(with_stop_token(call.stop_transfers.get_token(), std::move(work)));
  if (--call.transfers == 0) call.has_no_transfers.set();
  outcome.value();
}

template <use Direction>
py::object start_bulk(incoming &self, py::handle buffer, std::size_t offset) {
  auto const local = memory_in(*self.domain, buffer, Direction);
  return coroutine(self.owner, transfer_bulk(self, Direction, local.range, offset),
                   {self.shared_from_this(), local.kept});
}

// What `serve` was given. Only that operation owns them, so the service is in no cycle with its handlers.
struct serve_callbacks {
  py::function begin;
  py::function abandon;
};

struct server {
  std::shared_ptr<resident<rpc::service>> service;
  std::shared_ptr<std::weak_ptr<serve_callbacks>> callbacks =
      std::make_shared<std::weak_ptr<serve_callbacks>>();
};

task<payload> answer_in_python(std::weak_ptr<serve_callbacks> callbacks, std::shared_ptr<pd> domain,
                               std::string name, payload request, rpc::call &context) {
  auto const call = std::make_shared<incoming>();
  call->domain = std::move(domain);
  call->peer_address = context.peer_address();
  call->into_length = context.into_length();
  call->source_length = context.from_length();
  call->context = &context;
  guest_loop::defer([callbacks, call, name = std::move(name), request = std::move(request)] {
    if (auto const python = callbacks.lock()) python->begin(name, to_bytes(request), call);
  });

  auto const answered = co_await as_result(call->is_answered.wait());
  if (!answered) {
    guest_loop::defer([callbacks, call] {
      if (auto const python = callbacks.lock()) python->abandon(call);
    });
  }
  // Transfers use the context, which ends with this task.
  call->context = nullptr;
  call->stop_transfers.request_stop();
  if (call->transfers != 0) co_await uncancellable(call->has_no_transfers.wait());
  answered.value();
  if (call->failure) throw std::runtime_error(*call->failure);
  co_return std::move(call->reply);
}

void add_method(server const &self, std::string const &name) {
  auto &service = *self.service->get();
  service.handle(bytes_method(name), [callbacks = self.callbacks, domain = service.pd_ptr(), name](
                                         payload request, rpc::call &context) {
    return answer_in_python(*callbacks, domain, name, std::move(request), context);
  });
}

task<void> serve_with(server self, std::weak_ptr<serve_callbacks> callbacks) {
  auto const service = self.service->get();
  // A second `serve` is refused, and must leave the first its callbacks.
  if (self.callbacks->expired()) *self.callbacks = std::move(callbacks);
  co_await service->serve();
}

py::dict counters_by_method(std::vector<rpc::method_stats> const &all) {
  py::dict named;
  for (auto const &each : all) {
    named[py::str(each.name)] =
        py::dict("calls"_a = each.calls, "failures"_a = each.failures, "request_bytes"_a = each.request_bytes,
                 "reply_bytes"_a = each.reply_bytes, "bulk_bytes"_a = each.bulk_bytes,
                 "nanoseconds"_a = each.time.count());
  }
  return named;
}

void bind_clients(py::module_ &module) {
  closed_by_async_with(
      sealed_class<held_client>(module, "Client", "One server's caller, which reconnects by itself."))
      .def("call", &make_call, "method"_a, "request"_a = py::bytes(), py::kw_only(), "into"_a = py::none(),
           "source"_a = py::none(), "idempotent"_a = false)
      .def("close", by_reference(&held_client::close))
      .def("stats", [](held_client const &self) { return counters_by_method(self.get()->stats()); })
      .def_property_readonly("pd", [](held_client const &self) { return self.get()->pd_ptr(); });

  def_opener(
      module, "connect_client",
      [](std::string const &address, std::string const &way, pd *domain, py::handle pair, double timeout,
         double reconnect_for) {
        auto options = common_options<rpc::client_options>(way, domain, pair, timeout);
        options.reconnect_for = from_seconds<std::chrono::milliseconds>(reconnect_for);
        return coroutine({}, held_client::of(rpc::connect(address, options)));
      },
      "reconnect_for"_a = 10.0);
}

void bind_servers(py::module_ &module) {
  sealed_class<incoming>(module, "Call", "A handler's view of its call.")
      .def("push", &start_bulk<use::source>, "data"_a, "offset"_a = 0)
      .def("pull", &start_bulk<use::destination>, "into"_a, "offset"_a = 0)
      .def_readonly("into_length", &incoming::into_length)
      .def_readonly("source_length", &incoming::source_length)
      .def_readonly("peer_address", &incoming::peer_address)
      .def(
          "_reply",
          [](incoming &self, py::handle reply) {
            self.reply = copy_of(reply);
            self.is_answered.set();
          },
          "reply"_a)
      .def(
          "_fail",
          [](incoming &self, std::string why) {
            self.failure = std::move(why);
            self.is_answered.set();
          },
          "why"_a);

  sealed_class<server>(module, "Server")
      .def("add", &add_method, "method"_a)
      .def(
          "serve",
          [](server const &self, py::function begin, py::function abandon) {
            auto const callbacks =
                std::make_shared<serve_callbacks>(serve_callbacks{std::move(begin), std::move(abandon)});
            return coroutine(self.service->owner, serve_with(self, callbacks), {callbacks});
          },
          "begin"_a, "abandon"_a)
      .def(
          "stop",
          [](server const &self, double drain) {
            self.service->get()->stop(from_seconds<clock::duration>(drain));
          },
          "drain"_a)
      .def("stats", [](server const &self) { return counters_by_method(self.service->get()->stats()); })
      .def_property_readonly("address", [](server const &self) { return self.service->get()->address(); })
      .def_property_readonly("pd", [](server const &self) { return self.service->get()->pd_ptr(); });

  def_opener(
      module, "listen_server",
      [](std::string const &address, std::string const &way, pd *domain, py::handle pair, double timeout) {
        auto const options = common_options<rpc::service_options>(way, domain, pair, timeout);
        return coroutine({}, resident<rpc::service>::of(rpc::listen(address, options)), {},
                         [](auto service) { return server{std::move(service)}; });
      });
}

}  // namespace

void bind_calls(py::module_ &module) {
  bind_clients(module);
  bind_servers(module);
}

}  // namespace verbena::python
