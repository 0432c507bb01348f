#include "rpc/client_link.h"

#include <verbena/cancellation.h>

#include "base/errors.h"
#include "base/impl_of.h"
#include "channel/channel_core.h"
#include "rpc/tally.h"
#include "transfer/grants.h"

namespace verbena::detail {
namespace {

// Until the call is woken. Gives the reason, if the wait has been cancelled.
class news final : public awaiter<news> {
 public:
  explicit news(outgoing_call &of, list<waiter> *among = nullptr) : call_(of), among_(among) {}
  news(news &&) noexcept = default;
  ~news() {
    if (call_.is_waiting()) std::ignore = await_resume();
  }

  bool suspend(std::coroutine_handle<> caller, fiber *chain) {
    fiber_ = chain;
    if (call_.now == outgoing_call::stage::answered || !call_.begin_wait(caller, chain)) return false;
    if (among_ != nullptr) among_->push_back(call_);
    return true;
  }
  std::errc await_resume() {
    call_.unlink();
    if (call_.is_waiting()) call_.end_wait();
    return fiber_ != nullptr ? fiber_->reason : std::errc();
  }

 private:
  outgoing_call &call_;
  list<waiter> *among_;
  fiber *fiber_ = nullptr;
};

}  // namespace

using protocol::kind;

client_link::client_link(greeted opened)
    : messages_(std::move(opened.messages)),
      limits_(opened.stated),
      least_charge_(protocol::charge_for(0, limits_)),
      room_(limits_.bytes),
      notices_(std::in_place, messages_) {
  impl_of(messages_).refuse_large_messages();
}

inline void client_link::free(slot &done) {
  free_slots_.push_back(protocol::slot_of(done.id));
  room_ += done.charge;
  done = {done.id + protocol::most_calls};
  if (!waiting_for_room_.empty()) [[unlikely]]
    admit_waiting();
}

// Once it takes no calls, they need no slot to learn that.
void client_link::admit_waiting() {
  while (!waiting_for_room_.empty()) {
    auto &first = static_cast<outgoing_call &>(waiting_for_room_.front());
    if (takes_calls_ && charge_for(first) > room_) return;
    first.unlink();
    if (takes_calls_) seat(first, next_slot());
    first.wake();
  }
}

void client_link::leave(outgoing_call &call) {
  auto const was = std::exchange(call.now, stage::idle);
  if (was == stage::answered || has_ended() || home_.is_inherited()) return;
  reactor::entry const entered(home_);  // Inside another event loop, this may be between two steps.
  if (was == stage::seated) free(slots_[protocol::slot_of(call.id)]);
  if (was == stage::idle) admit_waiting();  // It may have held up those behind it.
  if (was != stage::sent) return;
  slots_[protocol::slot_of(call.id)].caller = nullptr;
  give_up(call, std::errc::operation_canceled);
}

void client_link::give_up(outgoing_call &call, std::errc reason) {
  if (!std::exchange(call.has_given_up, true))
    notices_->send(kind::cancel, call.id, reason == std::errc::timed_out ? protocol::for_deadline : 0);
}

pooled_task<> client_link::exchange(outgoing_call &call) {
  auto const &pair = impl_access::pointer_of(*messages_.qp_ptr());
  std::vector<grant> grants;
  auto const leave_slot = [&](outgoing_call *left) { leave(*left); };
  std::unique_ptr<outgoing_call, decltype(leave_slot)> const under_way(&call, leave_slot);
  if (call.now == stage::idle) {
    auto const sent = co_await as_result(send(call, grants));
    if (!sent) {
      takes_calls_ &= !pair->has_failed() && sent.error().code() != errc::peer_closed;
      call.fail({sent.error().code(), sent.error().what()}, "was not sent",
                takes_calls_ ? setback::final : setback::did_not_run);
      co_return;
    }
  }
  auto const cancelled = co_await news(call);
  if (call.now != stage::answered) {
    give_up(call, cancelled);
    // A key that is revoked and then used fails the connection, and every other call with it.
    auto const until = after(pair->options().grace);
    for (std::errc late{};
         !grants.empty() && !call.is_released && call.now != stage::answered && late == std::errc();)
      late = co_await uncancellable(with_deadline(until, news(call)));
    if (call.now != stage::answered || call.failure)
      call.fail({std::make_error_code(cancelled), "", error::effect::possible}, cancellation_verb(cancelled));
  }
  bool const is_answered = call.now == stage::answered;
  if (!is_answered) leave(call);
  for (auto &each : grants) {
    if (is_answered) co_await lender::take_back(pair, each);
    if (!is_answered) co_await lender::revoke_aside(each);
    try {
      each.revoke();
    } catch (error const &refusal) {
      call.fail({refusal.code(), refusal.what(), error::effect::possible}, "has ended");
    }
  }
}

// It fails only if the request cannot have left.
task<void> client_link::send(outgoing_call &call, std::vector<grant> &grants) {
  if (call.request.size() > limits_.longest) {
    throw failure(
        errc::too_long,
        "its request has {} bytes, and the server takes {}: use bulk data, or raise client_limits::longest",
        call.request.size(), limits_.longest);
  }
  if (charge_for(call) <= room_ && waiting_for_room_.empty()) {
    seat(call, next_slot());
  } else if (auto const why = co_await news(call, &waiting_for_room_); why != std::errc()) {
    co_yield fail_with(failure(std::make_error_code(why), "it {} before the server had room for it",
                               cancellation_verb(why)));
  }
  auto const &pair = impl_access::pointer_of(*messages_.qp_ptr());
  auto const &[into, from] = call.lent;
  auto const is_copied = [&](local_slice const &range) {
    return (range.lkey() == 0 || !pair->domain()->device_ptr()->capabilities().type_2_windows) &&
           range.is_host_memory() && range.length() <= protocol::longest_copied_bulk;
  };
  std::uint8_t flags = 0;
  std::vector<std::uint8_t> ranges;
  for (auto const *const range : {&into, &from}) {
    if (!call.has_bulk() || !takes_calls_) break;
    remote_mr lent(nullptr, range->length(), 0);
    flags |= protocol::has_bulk;
    if (is_copied(*range)) {
      flags |= range == &into ? protocol::copies_into : protocol::copies_from;
    } else if (range->length() != 0) {
      auto made = co_await lender::lend(
          pair, *range, range == &into ? access::remote_write : access::remote_read, loan_of::call);
      lent = grants.emplace_back(std::move(made)).remote().range();
    }
    std::ranges::copy(lent.serialize(), std::back_inserter(ranges));
  }
  if (!takes_calls_) throw error(errc::unavailable, "its connection has ended");
  call.copies_into = is_copied(into);
  call.now = stage::sent;
  protocol::head const head(kind::request, call.id, flags, call.method, call.types.hash);
  auto const copied = is_copied(from) ? from : local_slice();
  auto const sent = co_await as_result(messages_.enqueue(head.encoded(), ranges, copied, call.request));
  if (sent || sent.error().may_have_taken_effect()) co_return;
  if (call.now == stage::sent) call.now = stage::seated;
  co_yield fail_with(sent.error());
}

[[gnu::always_inline]] inline void client_link::accept(protocol::bytes whole) {
  protocol::message const said(whole);
  if (said.what == kind::probe) [[unlikely]] {
    if (notices_->size() > 2 * slots_.size() + 1)
      throw failure(errc::peer_violation, "the server probes, and takes no answers");
    return notices_->send(kind::probe, 0);
  }
  if (said.what <= kind::cancel || protocol::slot_of(said.id) >= slots_.size()) [[unlikely]]
    throw failure(errc::peer_violation, "the server sent something that answers no call");
  auto &own = slots_[protocol::slot_of(said.id)];
  // A cancellation that crosses the reply gets an answer of its own.
  if (own.id != said.id || own.charge == 0) [[unlikely]]
    return;
  auto *const call = own.caller;
  bool const is_whole = call != nullptr && said.what == kind::reply && said.body.size() <= limits_.longest &&
                        call->joined.empty() && !call->decodes_later && call->can_resume();
  if (is_whole) [[likely]] {
    call->reply = {said.body.data(), said.body.size()};  // A wide copy would stall.
  } else if (call != nullptr) {
    accept_notice(*call, whole);
  }
  if (said.what != kind::reply && said.what != kind::failure) return;
  free(own);
  if (call == nullptr) return;
  call->now = stage::answered;
  if (!is_whole) return call->wake();
  auto const caller = call->caller();
  if (call->plain_on != nullptr) {
    call->plain_on = nullptr;
    tally::end(call->count, said.body.size());
    call->end_wait();
  }
  caller.resume();
}

// For all but a whole reply to a caller that can take it now.
void client_link::accept_notice(outgoing_call &call, protocol::bytes whole) {
  protocol::message said(whole);
  if (call.now != stage::sent)
    throw failure(errc::peer_violation, "the server answered a call before it was made");
  if (said.what == kind::released) {
    call.is_released = true;
    if (call.has_given_up) call.wake();
  } else if (said.what == kind::pushed) {
    auto const offset = protocol::take_word<std::uint64_t>(said.body);
    auto const into = call.lent.into.bytes();
    if (!call.copies_into || offset > into.size() || said.body.size() > into.size() - offset)
      throw failure(errc::peer_violation, "the server pushed bytes beyond what it was lent");
    std::ranges::copy(said.body, into.subspan(offset).begin());
  } else if (said.what == kind::failure) {
    using enum protocol::fault;
    protocol::fault const cause{said.detail};
    auto const code = cause == unknown_method ? errc::unknown_method
                      : cause == wrong_type   ? errc::wrong_type
                      : cause == stopping     ? errc::unavailable
                      : cause >= thrown       ? errc::handler_failed
                                              : errc::too_long;
    std::string_view const text(reinterpret_cast<char const *>(said.body.data()), said.body.size());
    call.fail({code, "",
               cause >= reply_too_long && cause != stopping ? error::effect::possible : error::effect::none},
              fmt::format("({}) failed, and the server says {:?}", call.types.text, text),
              cause == stopping ? setback::did_not_run : setback::final);
    takes_calls_ &= cause < stopping;
  } else if (call.joined.size() + said.body.size() > limits_.longest) {
    throw failure(errc::peer_violation, "the server sent a reply of more than {} bytes", limits_.longest);
  } else {
    call.joined.insert(call.joined.end(), said.body.begin(), said.body.end());
    call.reply = call.joined;
  }
}

task<void> client_link::read_replies(std::shared_ptr<client_link> self) {
  auto &link = *self;
  try {
    while (auto const frame = co_await link.messages_.recv_many()) {
      // With all calls in one frame, client and server would only take turns.
      auto const half = std::max<std::size_t>((link.slots_.size() - link.free_slots_.size()) / 2, 8);
      for (std::size_t resumed = 0; auto const each : *frame) {
        // The last caller may have destroyed the client, or forked.
        if (link.has_ended() || link.home_.is_inherited()) co_return;
        link.accept(each);
        if (++resumed == half) link.messages_.flush();
      }
    }
    // A server closes only when it has answered every call that it began.
    link.end({errc::unavailable, "the server has stopped"}, setback::did_not_run);
  } catch (error const &cause) {
    link.end(cause, setback::lost);
  } catch (std::bad_alloc const &) {
    link.end({errno_code(ENOMEM), "there is no memory for a reply"}, setback::lost);
  }
}

void client_link::end(error const &cause, setback kind) {
  if (has_ended() || home_.is_inherited()) return;
  notices_.reset();
  takes_calls_ = false;
  bool const may_have_run = kind != setback::did_not_run;
  for (auto &each : slots_) {
    if (auto *const call = each.caller) {
      call->fail({cause.code(), cause.what(), may_have_run ? error::effect::possible : error::effect::none},
                 may_have_run ? "was lost, and may have run" : "did not run", kind);
      call->now = stage::answered;
      call->wake();
    }
    if (each.charge != 0) free(each);
  }
  admit_waiting();
  impl_of(*messages_.qp_ptr()).close();
}

}  // namespace verbena::detail
