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
    : messages_(std::move(messages)), table_(table), loop_index_(loop_index) {}

task<void> session::run() {
  auto const ended = co_await as_result(when_any(read_requests(), drain()));
  tasks_.cancel();
  impl_of(connection()).close();
  co_await uncancellable(tasks_.join());
  if (!ended) co_yield fail_with(ended.error());
}

// Closing tells the client that the calls which have no answer never began.
task<void> session::drain() {
  co_await table_.stopping.wait();
  is_stopping_ = true;
  do {
    co_await tasks_.join();
    co_await yield();  // If the join was cancelled, answers have been lost, and this throws.
  } while (!tasks_.empty());
  is_ending_ = true;
  co_await messages_.close();
}

task<void> session::read_requests() {
  constexpr std::chrono::microseconds fair_share{100};
  while (auto frame = co_await messages_.recv()) {
    auto const said = protocol::parse(frame->bytes());
    if (said.what == kind::request) {
      start(std::move(*frame), said);
    } else if (said.what == kind::cancel) {
      cancel(said.id,
             said.detail == protocol::for_deadline ? std::errc::timed_out : std::errc::operation_canceled);
    } else if (said.what == kind::probe && std::exchange(is_probing_, false)) {
      has_probed_.set();
    } else {
      throw failure(errc::peer_violation, "a client sent something that is no call");
    }
    // An honest client has a release, a reply and an answer to its cancellation waiting for each call, at
    // most.
    if (unsent_.size() > 4 * std::size_t{table_.limits.calls}) [[unlikely]]
      throw failure(errc::peer_violation, "a client goes on calling, and takes no replies");
    if (busy_ < fair_share) continue;
    busy_ = {};
    co_await yield();
  }
}

void session::start(channel::message &&frame, protocol::message const &request) {
  auto const &limits = table_.limits;
  auto const slot = protocol::slot_of(request.id);
  if (slot >= limits.calls || (slot < slots_.size() && slots_[slot] != nullptr)) [[unlikely]]
    throw failure(errc::peer_violation, "a client has more than its {} calls in flight", limits.calls);
  if (is_stopping_) [[unlikely]]
    return refuse(request.id, fault::stopping, "it is stopping");
  auto const found = table_.methods.find(request.method);
  if (found == table_.methods.end()) [[unlikely]]
    return refuse(request.id, fault::unknown_method, "it has no such method");
  auto const &handler = found->second.handler;
  auto &counts = found->second.by_loop[loop_index_];
  if (request.types != handler.types->hash || request.body.size() > limits.longest) [[unlikely]] {
    counted_call const refused(counts, request.body.size());
    if (request.types != handler.types->hash)
      return refuse(request.id, fault::wrong_type, "it is " + handler.types->text);
    return refuse(request.id, fault::request_too_long, fmt::format("it takes {} bytes", limits.longest));
  }
  if (handler.at_once && unsent_bytes_ < limits.bytes) {
    call_state call(*this, request, counts);
    rpc::call face(call);
    try {
      handler.at_once(request.body, face);
    } catch (...) {
      fail_with_exception(call);
    }
    return;
  }
  charged_ += protocol::charge_for(request.body.size(), limits);
  if (charged_ > limits.bytes)
    throw failure(errc::peer_violation, "a client has more than its {} bytes in flight", limits.bytes);
  auto call = std::make_unique<call_state>(*this, request, counts);
  call->has_slot = true;
  slots_.resize(std::max<std::size_t>(slots_.size(), slot + 1));
  slots_[slot] = call.get();
  tasks_.spawn(run_handler(std::move(frame), std::move(call), handler));
}

task<void> session::run_handler(channel::message /*kept*/, std::unique_ptr<call_state> call,
                                any_handler const &handler) {
  rpc::call face(*call);
  call->handler = co_await this_fiber();
  try {
    if (call->cancelled != std::errc()) call->handler->cancel(call->cancelled);
    while (unsent_bytes_ >= table_.limits.bytes) {
      has_sent_.reset();
      co_await has_sent_.wait();
    }
    throw_if(cancellation(call->handler->reason, "the call"));
    if (handler.at_once) {
      handler.at_once(call->request.body, face);
    } else {
      co_await handler.awaited(call->request.body, face);
    }
  } catch (...) {
    fail_with_exception(*call);
  }
}

void session::fail_with_exception(call_state &call) {
  busy_ += call.counted.fail();
  finish(call);
  try {
    throw;
  } catch (undecodable const &cause) {
    refuse(call.request.id, fault::wrong_type, "the request " + cause.why);
  } catch (std::exception const &thrown) {
    // The connection ends next, so the client must send no call into it.
    if (is_stopping_ && call.cancelled == std::errc() && call.handler != nullptr &&
        call.handler->is_cancelled())
      return refuse(call.request.id, fault::cut_off, "it has stopped before the handler ended");
    refuse(call.request.id, call.cancelled != std::errc() ? fault::cancelled : fault::thrown, thrown.what());
  } catch (...) {
    refuse(call.request.id, fault::thrown, "something that is no std::exception");
  }
}

// Before the answer leaves, since the client may then use the slot again.
void session::finish(call_state &call) {
  if (!std::exchange(call.has_slot, false)) return;
  slots_[protocol::slot_of(call.request.id)] = nullptr;
  charged_ -= protocol::charge_for(call.request.body.size(), table_.limits);
}

void session::reply(call_state &call, protocol::bytes body) {
  bool const fits = body.size() <= table_.limits.longest;
  auto const taken = fits ? call.counted.succeed(body.size()) : call.counted.fail();
  if (!call.has_slot) busy_ += taken;
  finish(call);
  if (fits) return send(kind::reply, call.request.id, 0, body);
  refuse(call.request.id, fault::reply_too_long,
         fmt::format("its reply has {} bytes, and may have {}", body.size(), table_.limits.longest));
}

void session::cancel(std::uint32_t id, std::errc reason) {
  auto *const call = protocol::slot_of(id) < slots_.size() ? slots_[protocol::slot_of(id)] : nullptr;
  if (unsent_.contains(id)) return;  // Its answer is on its way.
  // The client cannot always tell whether its request has come.
  if (call == nullptr || call->request.id != id) return refuse(id, fault::cancelled, "it has no such call");
  if (call->cancelled != std::errc()) return;
  call->cancelled = reason;
  if (call->handler != nullptr) call->handler->cancel(reason);
  release_if_idle(*call);
}

// The client waits for this before it revokes its grants, and the handler may be long in ending.
void session::release_if_idle(call_state const &call) {
  if (call.cancelled != std::errc() && call.transfers == 0 && call.request.detail != 0)
    send(kind::released, call.request.id, 0, {});
}

void session::refuse(std::uint32_t id, fault cause, std::string_view text) {
  send(kind::failure, id, static_cast<std::uint8_t>(cause),
       piece_of(text.substr(0, std::min(protocol::longest_failure,
                                        messages_.longest_copied() - protocol::head::shortest)))
           .bytes());
}

// All goes by copy, since a rendezvous would hand out a key of the domain that the clients share.
void session::send(kind what, std::uint32_t id, std::uint8_t detail, protocol::bytes body) {
  protocol::head const head(what, id, detail);
  if (messages_.try_enqueue(head.encoded(), body)) return;
  unsent_bytes_ += body.size();
  auto const answered = what == kind::reply || what == kind::failure ? std::optional(id) : std::nullopt;
  unsent_.insert(answered);
  tasks_.spawn(send_later(head, answered, {body.begin(), body.end()}));
}

// Handlers that had begun may have left more than the limit, and a client must not keep that for ever.
task<void> session::enqueue_or_give_up(protocol::head const &head, protocol::bytes body) {
  while (true) {
    auto const sent =
        co_await as_result(with_timeout(table_.timeout, messages_.enqueue(head.encoded(), body)));
    if (sent) co_return;
    if (sent.error().code() != std::errc::timed_out) co_yield fail_with(sent.error());
    co_await yield();  // This throws if the deadline was the drain's.
    if (unsent_bytes_ > table_.limits.bytes)
      throw failure(errc::peer_violation, "a client has left {} bytes of replies untaken for too long",
                    unsent_bytes_);
  }
}

task<void> session::send_later(protocol::head head, std::optional<std::uint32_t> id,
                               std::vector<std::byte> body) {
  protocol::head const of_part(kind::reply_part, id.value_or(0));
  auto const most = messages_.longest_copied() - protocol::head::shortest;
  protocol::bytes rest = body;
  try {
    for (; rest.size() > most; rest = rest.subspan(most))
      co_await enqueue_or_give_up(of_part, rest.first(most));
    co_await enqueue_or_give_up(head, rest);
  } catch (error const &cause) {
    // The client must not wait for an answer that will not come. An orderly end is already under way.
    if (!is_ending_) impl_of(connection()).fail(cause);
  }
  unsent_bytes_ -= body.size();
  unsent_.erase(unsent_.find(id));
  has_sent_.set();
}

}  // namespace verbena::detail
