#include "rpc/client_link.h"

#include "transfer/grants.h"

namespace verbena::detail {

using protocol::kind;

constexpr std::size_t longest_copied_bulk = std::size_t{32} << 10;

client_link::client_link(channel opened, rpc::client_limits const &limits)
    : wire_(std::move(opened), limits, std::chrono::milliseconds::max()),
      least_charge_(protocol::least_charge(limits)),
      room_(limits.bytes),
      copies_{buffer_pool(wire_.pair.domain(), {.cap = SIZE_MAX, .rights = rights[0]}),
              buffer_pool(wire_.pair.domain(), {.cap = SIZE_MAX, .rights = rights[1]})} {}

void client_link::cancel(outgoing_call &call, std::errc reason) {
  if (call.now != stage::sent || std::exchange(slot_of(call.id).is_cancelled, true)) return;
  wire_.send({kind::cancel, call.id, reason == std::errc::timed_out});
}

void client_link::leave(outgoing_call &call) {
  if (call.now == stage::sent && !home_.is_inherited()) {
    reactor::entry const entered(home_);  // Inside another event loop, this may be between two steps.
    cancel(call, std::errc::operation_canceled);
    slot_of(call.id).caller = nullptr;
  }
  call.now = stage::idle;
}

task<void> client_link::exchange(outgoing_call &call) {
  std::array<loan, 2> loans;
  event news;
  call.news = &news;
  scope_exit const under_way([&] {
    for (auto &each : loans)
      if (each.copy && call.now == stage::sent) abandoned_.emplace(call.id, std::move(each.copy));
    call.news = nullptr;
    leave(call);
  });
  if (call.now == stage::idle) {
    auto const sent = co_await as_result(lend_and_send(call, loans));
    if (!sent)
      co_return call.fail({sent.error().code(), sent.error().what()}, "was not sent",
                          takes_calls() ? setback::final : setback::did_not_run);
  }
  if (call.now != stage::answered) std::ignore = co_await as_result(news.wait());
  auto const *const chain = co_await this_fiber();
  bool const gives_up = call.now != stage::answered;
  if (gives_up) {
    cancel(call, chain->reason);
    // A key that is revoked and then used fails the connection, and every other call with it.
    if (std::ranges::any_of(loans, [](loan const &each) { return each.lent.remote().length() != 0; }))
      std::ignore = co_await as_result(uncancellable(with_timeout(wire_.pair.options().grace, news.wait())));
  }
  bool const is_answered = call.now == stage::answered;
  auto const pushed = is_answered ? loans[0].copy.bytes() : std::span<std::byte>();
  for (std::size_t at = 0; at != pushed.size(); ++at)
    if (pushed[at] != loans[0].before[at]) call.lent.into.bytes()[at] = pushed[at];
  for (auto &[lent, copy, before] : loans) {
    if (lent.remote().length() == 0) continue;
    if (is_answered) co_await lender::take_back(wire_.pair.shared_from_this(), lent);
    if (!is_answered) co_await lender::revoke_aside(lent);
    try {
      lent.revoke();
    } catch (error const &refusal) {
      co_return call.fail({refusal.code(), refusal.what(), error::effect::possible}, "has ended");
    }
  }
  if (gives_up && (!is_answered || call.failure))
    call.fail({std::make_error_code(chain->reason), "", error::effect::possible},
              cancellation_verb(chain->reason));
}

task<void> client_link::take_room(std::size_t bytes) {
  if (waiting_++ == 0) shared_room_.release(std::exchange(room_, 0));
  scope_exit const waited([this] {
    if (--waiting_ == 0) std::ignore = shared_room_.try_acquire(room_ = shared_room_.available());
  });
  if (auto const taken = co_await as_result(shared_room_.acquire(bytes)); !taken)
    co_yield fail_with({taken.error().code(), "it ended before the server had room for it"});
}

task<void> client_link::lend_and_send(outgoing_call &call, std::array<loan, 2> &loans) {
  if (call.request.size() > wire_.limits.longest) {
    throw failure(
        errc::too_long,
        "its request has {} bytes, and the server takes {}: use bulk data, or raise client_limits::longest",
        call.request.size(), wire_.limits.longest);
  }
  if (auto const admitted = co_await as_result(take_room(charge_for(call))); !admitted)
    co_yield fail_with(admitted.error());
  scope_exit const admitted([&] {
    if (call.now == stage::idle) give_room(charge_for(call));
  });
  std::vector<std::byte> body;
  for (std::size_t index = 0; index != 2 && call.has_bulk() && takes_calls(); ++index) {
    auto const &range = index == 0 ? call.lent.into : call.lent.from;
    auto &[lent, copy, before] = loans.at(index);
    if ((range.lkey() == 0 || !wire_.pair.domain()->device_ptr()->capabilities().type_2_windows) &&
        range.is_host_memory() && range.length() != 0 && range.length() <= longest_copied_bulk) {
      copy = co_await copies_.at(index).take(range.length());
      std::ranges::copy(range.bytes(), copy.bytes().data());
      if (index == 0) before.assign(copy.bytes().begin(), copy.bytes().end());
    } else {
      lent = co_await lender::lend(wire_.pair.shared_from_this(), range, rights.at(index), loan_of::call);
    }
    for (auto const byte : (copy ? copy.remote() : lent.remote().range()).serialize())
      body.push_back(std::byte{byte});
  }
  if (!takes_calls()) throw error(errc::unavailable, "its connection has ended");
  if (call.has_bulk()) body.insert(body.end(), call.request.begin(), call.request.end());
  send(call, call.has_bulk() ? body : call.request);
}

[[gnu::always_inline]] inline void client_link::accept(protocol::bytes body) {
  std::vector<std::byte> joined;
  auto const head = wire_.accept(body, joined);
  if (head.what == kind::part) return;
  if (head.what == kind::probe) return wire_.send({kind::probe});
  if (head.what < kind::reply || head.what > kind::released ||
      head.id % protocol::most_calls >= slots_.size() || slot_of(head.id).id != head.id ||
      slot_of(head.id).charge == 0) [[unlikely]]
    protocol::refuse("answers no call");
  if (body.size() > (head.what == kind::reply ? wire_.limits.longest : protocol::longest_failure))
      [[unlikely]]
    protocol::refuse("is longer than the server's limit");
  auto &own = slot_of(head.id);
  auto *const call = own.caller;
  if (head.what == kind::released) return call != nullptr && own.is_cancelled ? call->wake() : void();
  if (head.what == kind::failure && call != nullptr) [[unlikely]]
    accept_failure(*call, protocol::fault{head.detail}, body);
  free_slots_.push_back(own.id);
  give_room(std::exchange(own, {own.id + protocol::most_calls}).charge);
  if (call == nullptr) return static_cast<void>(abandoned_.erase(head.id));
  call->now = stage::answered;
  if (head.what == kind::failure || call->plain_on == nullptr || call->is_linked()) [[unlikely]] {
    call->kept.assign(body.begin(), body.end());
    call->reply = call->kept;
    return call->wake();
  }
  call->reply = {body.data(), body.size()};  // A wide copy would stall.
  auto const caller = call->caller();
  call->plain_on = nullptr;
  call->end_wait();
  tally::end(call->count, body.size());
  caller.resume();
}

void client_link::accept_failure(outgoing_call &call, protocol::fault cause, protocol::bytes text) {
  using enum protocol::fault;
  constexpr std::array codes{errc::unknown_method, errc::wrong_type,  errc::too_long,      errc::too_long,
                             errc::handler_failed, errc::unavailable, errc::handler_failed};
  if (cause < no_method || cause > cut_off) protocol::refuse("names no known failure");
  bool const has_run = cause >= long_reply && cause != stopping;
  call.fail({codes.at(static_cast<std::size_t>(cause) - 1), "",
             has_run ? error::effect::possible : error::effect::none},
            fmt::format("({}) failed, and the server says {:?}", call.types.text,
                        std::string_view(reinterpret_cast<char const *>(text.data()), text.size())),
            cause == stopping ? setback::did_not_run : setback::final);
  takes_calls_ &= cause < stopping;
}

task<void> client_link::read_replies(std::shared_ptr<client_link> self) {
  auto &link = *self;
  try {
    while (auto const frame = co_await link.wire_.messages.recv_many()) {
      // With all calls in one frame, client and server would only take turns.
      auto const half = std::max<std::size_t>((link.slots_.size() - link.free_slots_.size()) / 2, 8);
      for (std::size_t resumed = 0; auto const each : *frame) {
        // The last caller may have destroyed the client, or forked.
        if (link.has_ended_ || link.home_.is_inherited()) co_return;
        link.accept(each);
        if (++resumed == half) link.wire_.messages.flush();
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
  if (home_.is_inherited() || std::exchange(has_ended_, true)) return;
  takes_calls_ = false;
  wire_.abandon();
  bool const may_have_run = kind != setback::did_not_run;
  for (auto const &each : slots_) {
    give_room(each.charge);
    if (each.caller == nullptr) continue;
    each.caller->fail(
        {cause.code(), cause.what(), may_have_run ? error::effect::possible : error::effect::none},
        may_have_run ? "was lost, and may have run" : "did not run", kind);
    each.caller->now = stage::answered;
    each.caller->wake();
  }
  wire_.pair.close();
}

}  // namespace verbena::detail
