#include "rpc/session.h"

namespace verbena::detail {

using protocol::fault;
using protocol::kind;

// The reader outlasts a drain that is cancelled, and refuses new calls while handlers take their time.
task<void> session::run() {
  auto const wait_until_over = [this]() -> task<void> {
    static_cast<void>(co_await as_result(over_.wait()));
    over_.set();
  };
  scope reader;
  reader.spawn(read_requests());
  auto const ended = co_await as_result(when_any(wait_until_over(), drain()));
  reader.cancel();
  tasks_.cancel();
  wire_.pair.close();
  co_await uncancellable(tasks_.join());
  co_await uncancellable(reader.join());
  if (!ended) co_yield fail_with(ended.error());
}

// Closing tells the client that the calls which have no answer never began.
task<void> session::drain() {
  co_await table_.stopping.wait();
  is_stopping_ = true;
  co_await tasks_.join();
  co_await wire_.wait_until_sent();
  co_await yield();  // If those were cancelled, answers have been lost, and this throws.
  co_await wire_.messages.close();
}

[[gnu::always_inline]] inline void session::start(protocol::head const &head, protocol::bytes request) {
  auto const loan = head.detail != 0 ? protocol::take_loan(request) : std::array<remote_mr, 2>();
  if (is_stopping_) return refuse(head.id, fault::stopping, "it is stopping");
  auto const found = table_.methods.find(head.method);
  if (found == table_.methods.end()) return refuse(head.id, fault::no_method, "it has no such method");
  auto &method = found->second;
  incoming_call call(*this, head.id, loan);
  method.by_loop[loop_index_].begin(call.count, request.size());
  if (head.types != method.types->hash)
    return refuse(head.id, fault::wrong_type, "it is " + method.types->text);
  if (request.size() > table_.limits.longest)
    return refuse(head.id, fault::long_request, fmt::format("it takes {} bytes", table_.limits.longest));
  if (!method.awaits && !wire_.is_full() && !is_catching_up_) {
    try {
      return static_cast<void>(method.start(request, call));
    } catch (...) {
      return fail_with_exception(call);
    }
  }
  auto const [place, is_new] = running_.try_emplace(head.id, *this, head.id, loan);
  charged_ += std::max(request.size(), protocol::least_charge(table_.limits));
  if (!is_new || charged_ > table_.limits.bytes)
    protocol::refuse("is beyond the calls and bytes that it may have in flight");
  std::swap(place->second.count, call.count);
  tasks_.spawn(run_later(place->second, method, {request.begin(), request.end()}));
}

void session::accept(protocol::bytes body) {
  std::vector<std::byte> joined;
  auto const head = wire_.accept(body, joined);
  if (head.what == kind::request) return start(head, body);
  if (head.what == kind::cancel)
    return cancel(head.id, head.detail != 0 ? std::errc::timed_out : std::errc::operation_canceled);
  if (head.what == kind::probe && std::exchange(probed_at_, std::nullopt)) return has_probed_.set();
  if (head.what != kind::part) protocol::refuse("is no call");
}

task<void> session::read_requests() {
  constexpr std::chrono::microseconds fair_share{100};
  scope_exit const reading([this] { over_.set(); });
  while (auto const frame = co_await wire_.messages.recv_many()) {
    came_alone_ = frame->size() == 1;
    for (auto const each : *frame) {
      mark_.refuse_if_inherited("this service");  // A handler may have forked.
      accept(each);
      if (busy_ < fair_share) [[likely]]
        continue;
      busy_ = {};
      co_await yield();
    }
    wire_.messages.flush();
  }
}

task<void> session::run_later(incoming_call &call, any_handler const &method,
                              std::vector<std::byte> request) {
  call.handler = co_await this_fiber();
  try {
    if (call.cancelled != std::errc()) call.handler->cancel(call.cancelled);
    if (is_catching_up_) {
      co_await gate_.acquire();
      gate_.release();
    }
    if (wire_.is_full()) co_await wire_.wait_for_room();
    throw_if(cancellation(call.handler->reason, "the call"));
    if (auto work = method.start(request, call)) co_await std::move(*work);
  } catch (...) {
    fail_with_exception(call);
  }
  charged_ -= std::max(request.size(), protocol::least_charge(table_.limits));
  running_.erase(std::uint32_t{call.id});
}

void session::fail_with_exception(incoming_call &call) try {
  busy_ += tally::end(call.count);
  throw;
} catch (undecodable const &cause) {
  refuse(call.id, fault::wrong_type, "the request " + cause.why);
} catch (std::exception const &thrown) {
  // The connection ends next, so the client must send no call into it.
  if (is_stopping_ && call.cancelled == std::errc() && call.is_cancelled())
    return refuse(call.id, fault::cut_off, "it has stopped before the handler ended");
  refuse(call.id, fault::thrown, thrown.what());
} catch (...) {
  refuse(call.id, fault::thrown, "something that is no std::exception");
}

inline void session::reply(incoming_call &call, protocol::bytes body) {
  if (body.size() > table_.limits.longest) [[unlikely]]
    return refuse(call.id, fault::long_reply,
                  fmt::format("its reply has {} bytes, and may have {}", body.size(), table_.limits.longest));
  auto const taken = tally::end(call.count, body.size());
  if (call.handler == nullptr) busy_ += taken;
  wire_.send({kind::reply, call.id}, body, came_alone_ && running_.size() <= 1);
}

// One that has crossed its call's answer means nothing.
void session::cancel(std::uint32_t id, std::errc reason) {
  auto const found = running_.find(id);
  if (found == running_.end() || found->second.cancelled != std::errc()) return;
  found->second.cancelled = reason;
  if (found->second.handler != nullptr) found->second.handler->cancel(reason);
  release_if_idle(found->second);
}

// The client waits for this before it revokes its grants, and the handler may be long in ending.
void session::release_if_idle(incoming_call const &call) {
  if (call.cancelled != std::errc() && call.transfers == 0) wire_.send({kind::released, call.id});
}

void session::refuse(std::uint32_t id, fault cause, std::string_view text) {
  wire_.send({kind::failure, id, static_cast<std::uint8_t>(cause)},
             piece_of(text.substr(0, protocol::longest_failure)).bytes());
}

}  // namespace verbena::detail

void verbena::rpc::call::reply(std::span<std::byte const> bytes) {
  server_.reply(static_cast<detail::incoming_call &>(*this), bytes);
}
