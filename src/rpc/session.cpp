#include "rpc/session.h"

#include <verbena/cancellation.h>
#include <verbena/sleep.h>
#include <verbena/when_any.h>

#include "base/errors.h"
#include "base/impl_of.h"
#include "queue/qp_impl.h"

namespace verbena::detail {

using protocol::fault;
using protocol::kind;

session::session(channel messages, method_table &table, std::size_t loop_index)
    : messages_(std::move(messages)),
      table_(table),
      loop_index_(loop_index),
      answers_(messages_, table.limits.bytes, table.timeout) {}

// The reader outlasts a drain that is cancelled, and refuses new calls while handlers take their time.
task<void> session::run() {
  scope reader;
  reader.spawn(read_requests());
  auto const ended = co_await as_result(when_any(wait_until_over(), drain()));
  reader.cancel();
  tasks_.cancel();
  impl_of(connection()).close();
  co_await uncancellable(tasks_.join());
  co_await uncancellable(reader.join());
  if (!ended) co_yield fail_with(ended.error());
}

task<void> session::wait_until_over() {
  static_cast<void>(co_await as_result(over_.wait()));
  over_.set();
}

// Closing tells the client that the calls which have no answer never began.
task<void> session::drain() {
  co_await table_.stopping.wait();
  is_stopping_ = true;
  co_await tasks_.join();
  co_await answers_.wait_until_empty();
  co_await yield();  // If those were cancelled, answers have been lost, and this throws.
  co_await messages_.close();
}

// Counts it, and tells whether it may run.
[[gnu::always_inline]] inline bool session::admit(incoming_call &call, protocol::message &request,
                                                  method_table::entry &method) {
  if (request.detail != 0) [[unlikely]]
    call.lent.emplace(request);
  method.by_loop[loop_index_].begin(call.count, request.body.size());
  if (request.types != method.handler.types->hash) [[unlikely]]
    return refuse(call.id, fault::wrong_type, "it is " + method.handler.types->text), false;
  if (request.body.size() > table_.limits.longest) [[unlikely]]
    return refuse(call.id, fault::request_too_long, fmt::format("it takes {} bytes", table_.limits.longest)),
           false;
  return true;
}

[[gnu::always_inline]] inline void session::start(protocol::message &request) {
  auto const slot = protocol::slot_of(request.id);
  if (slot >= table_.limits.calls || (slot < slots_.size() && slots_[slot] != nullptr)) [[unlikely]]
    throw failure(errc::peer_violation, "a client has more than its {} calls in flight", table_.limits.calls);
  if (is_stopping_) [[unlikely]]
    return refuse(request.id, fault::stopping, "it is stopping");
  auto const found = table_.methods.find(request.method);
  if (found == table_.methods.end()) [[unlikely]]
    return refuse(request.id, fault::unknown_method, "it has no such method");
  auto &method = found->second;
  if (!method.handler.at_once || answers_.is_full()) return start_task(request, method);
  incoming_call call(*this, request.id);
  if (!admit(call, request, method)) return;
  try {
    method.handler.at_once(request.body, call);
  } catch (...) {
    fail_with_exception(call);
  }
}

task<void> session::read_requests() {
  constexpr std::chrono::microseconds fair_share{100};
  std::unique_ptr<event, decltype([](event *over) { over->set(); })> const reading(&over_);
  while (auto const frame = co_await messages_.recv_many()) {
    for (auto const each : *frame) {
      mark_.refuse_if_inherited("this service");  // A handler may have forked.
      accept(each);
      if (busy_ < fair_share) [[likely]]
        continue;
      busy_ = {};
      co_await yield();
    }
    // An honest client has a release, a reply and an answer to its cancellation waiting for each call, at
    // most.
    if (answers_.size() > 4 * std::size_t{table_.limits.calls}) [[unlikely]]
      throw failure(errc::peer_violation, "a client goes on calling, and takes no replies");
    messages_.flush();
  }
}

void session::accept(protocol::bytes whole) {
  protocol::message said(whole);
  if (said.what == kind::request) return start(said);
  if (said.what == kind::cancel)
    return cancel(said.id, said.detail == protocol::for_deadline ? std::errc::timed_out
                                                                 : std::errc::operation_canceled);
  if (said.what != kind::probe || !std::exchange(is_probing_, false))
    throw failure(errc::peer_violation, "a client sent something that is no call");
  has_probed_.set();
}

void session::start_task(protocol::message &request, method_table::entry &method) {
  auto call = std::make_unique<incoming_call>(*this, request.id);
  if (!admit(*call, request, method)) return;
  charged_ += call->charge = protocol::charge_for(request.body.size(), table_.limits);
  if (charged_ > table_.limits.bytes)
    throw failure(errc::peer_violation, "a client has more than its {} bytes in flight", table_.limits.bytes);
  auto const slot = protocol::slot_of(request.id);
  slots_.resize(std::max<std::size_t>(slots_.size(), slot + 1));
  slots_[slot] = call.get();
  std::optional<task<void>> work;
  try {
    work = method.handler.as_task(request.body, *call);
  } catch (...) {
    return fail_with_exception(*call);
  }
  tasks_.spawn(run_handler(std::move(call), std::move(*work)));
}

task<void> session::run_handler(std::unique_ptr<incoming_call> call, task<void> work) {
  call->handler = co_await this_fiber();
  try {
    if (call->cancelled != std::errc()) call->handler->cancel(call->cancelled);
    if (answers_.is_full()) co_await answers_.wait_for_room();
    throw_if(cancellation(call->handler->reason, "the call"));
    co_await task<void>(std::move(work));  // A temporary, so that it ends before its call.
  } catch (...) {
    fail_with_exception(*call);
  }
}

void session::fail_with_exception(incoming_call &call) {
  busy_ += tally::end(call.count);
  finish(call);
  try {
    throw;
  } catch (undecodable const &cause) {
    refuse(call.id, fault::wrong_type, "the request " + cause.why);
  } catch (std::exception const &thrown) {
    // The connection ends next, so the client must send no call into it.
    if (is_stopping_ && call.cancelled == std::errc() && call.is_cancelled())
      return refuse(call.id, fault::cut_off, "it has stopped before the handler ended");
    refuse(call.id, call.cancelled != std::errc() ? fault::cancelled : fault::thrown, thrown.what());
  } catch (...) {
    refuse(call.id, fault::thrown, "something that is no std::exception");
  }
}

// Before the answer leaves, since the client may then use the slot again.
void session::finish(incoming_call &call) {
  if (call.charge != 0) slots_[protocol::slot_of(call.id)] = nullptr;
  charged_ -= std::exchange(call.charge, 0);
}

inline void session::reply(incoming_call &call, protocol::bytes body) {
  bool const fits = body.size() <= table_.limits.longest;
  auto const taken = fits ? tally::end(call.count, body.size()) : tally::end(call.count);
  if (call.charge == 0) busy_ += taken;
  if (call.charge != 0) finish(call);
  if (fits) return answers_.send(kind::reply, call.id, 0, body);
  refuse(call.id, fault::reply_too_long,
         fmt::format("its reply has {} bytes, and may have {}", body.size(), table_.limits.longest));
}

void session::cancel(std::uint32_t id, std::errc reason) {
  auto *const call = protocol::slot_of(id) < slots_.size() ? slots_[protocol::slot_of(id)] : nullptr;
  if (answers_.has_parts_of(id)) return;  // A refusal would pass them.
  // The client cannot always tell whether its request has come.
  if (call == nullptr || call->id != id) return refuse(id, fault::cancelled, "it has no such call");
  if (call->cancelled != std::errc()) return;
  call->cancelled = reason;
  if (call->handler != nullptr) call->handler->cancel(reason);
  release_if_idle(*call);
}

// The client waits for this before it revokes its grants, and the handler may be long in ending.
void session::release_if_idle(incoming_call const &call) {
  if (call.cancelled != std::errc() && call.transfers == 0 && call.lent)
    answers_.send(kind::released, call.id);
}

void session::refuse(std::uint32_t id, fault cause, std::string_view text) {
  auto const most = std::min(protocol::longest_failure, messages_.longest_copied() - protocol::head_size);
  answers_.send(kind::failure, id, static_cast<std::uint8_t>(cause), piece_of(text.substr(0, most)).bytes());
}

}  // namespace verbena::detail

void verbena::rpc::call::reply(std::span<std::byte const> bytes) {
  auto &self = static_cast<detail::incoming_call &>(*this);
  self.server.reply(self, bytes);
}
