#include "rpc/client_link.h"

#include <verbena/cancellation.h>

#include "base/errors.h"
#include "base/impl_of.h"
#include "channel/channel_core.h"
#include "transfer/grants.h"

namespace verbena::detail {

using protocol::kind;

// A call, and its caller's wait for a slot and then for the answer.
class client_link::pending final : public waiter {
 public:
  pending(client_link &on, outgoing_call &given, setback &why)
      : asked(given),
        so_far(why),
        charge(std::max(given.request.size(), on.least_charge_)),
        link_(on),
        use_(on.users_) {}
  ~pending() {
    if (is_answered) return;
    if (!has_slot) {
      link_.admit_waiting();  // It may have held up those behind it.
      return;
    }
    auto &own = link_.slots_[protocol::slot_of(id)];
    own.caller = nullptr;
    may_be_sent ? give_up(std::errc::operation_canceled) : link_.free(own);
  }

  // Gives the reason, if it was cancelled first.
  struct news final : awaiter<news> {
    explicit news(pending &of) : call(of) {}
    news(news &&) noexcept = default;
    ~news() { std::ignore = await_resume(); }
    bool suspend(std::coroutine_handle<> caller, fiber *chain) {
      call.reason_ = chain != nullptr ? chain->reason : std::errc();
      if (call.is_answered || !call.begin_wait(caller, chain)) return false;
      if (!call.has_slot) call.link_.waiting_for_room_.push_back(call);
      return true;
    }
    std::errc await_resume() const {
      call.unlink();
      if (call.is_waiting()) call.end_wait();
      return call.reason_;
    }
    pending &call;
  };

  bool can_resume() const { return is_waiting() && !is_linked(); }
  void wake() {
    if (can_resume()) run_soon(*this);
  }
  void give_up(std::errc reason) {
    if (!std::exchange(has_given_up, true))
      link_.notify(
          {kind::cancel, id, reason == std::errc::timed_out ? protocol::for_deadline : std::uint8_t{0}});
  }
  void fail(std::error_code code, std::string_view why, error::effect effect) {
    failure.emplace(code, fmt::format("a call of {:?} {}", asked.name, why), effect);
  }

  outgoing_call &asked;
  setback &so_far;
  std::size_t const charge;
  std::uint32_t id = 0;
  bool has_slot = false;
  bool may_be_sent = false;
  bool has_given_up = false;
  bool is_released = false;
  bool is_answered = false;
  bool copies_into = false;
  local_slice copied_from;
  std::vector<grant> grants;
  std::optional<error> failure;

 private:
  void cancel(std::errc reason) override {
    reason_ = reason;
    if (!has_slot) unlink();
    wake();
  }

  client_link &link_;
  use use_;
  std::errc reason_{};
};

client_link::client_link(greeted opened, scope &tasks)
    : messages_(std::move(opened.messages)),
      limits_(opened.stated),
      least_charge_(protocol::charge_for(0, limits_)),
      has_windows_(messages_.qp_ptr()->pd_ptr()->device_ptr()->capabilities().type_2_windows),
      tasks_(&tasks),
      room_(limits_.bytes) {
  impl_of(messages_).refuse_large_messages();
}

void client_link::take_slot(pending &caller) {
  if (free_slots_.empty()) {
    free_slots_.push_back(static_cast<std::uint32_t>(slots_.size()));
    slots_.push_back({free_slots_.back()});
  }
  auto &taken = slots_[free_slots_.back()];
  free_slots_.pop_back();
  taken = {taken.id + protocol::most_calls, caller.charge, &caller};
  room_ -= caller.charge;
  caller.id = taken.id;
  caller.has_slot = true;
}

void client_link::free(slot &done) {
  done.caller = nullptr;
  free_slots_.push_back(protocol::slot_of(done.id));
  room_ += std::exchange(done.charge, 0);
  admit_waiting();
}

// Once it takes no calls, they need no slot to learn that.
void client_link::admit_waiting() {
  while (!waiting_for_room_.empty()) {
    auto &first = static_cast<pending &>(waiting_for_room_.front());
    if (takes_calls_ && first.charge > room_) return;
    first.unlink();
    if (takes_calls_) take_slot(first);
    first.wake();
  }
}

// However this ends, the grants are revoked before the caller resumes.
pooled_task<> client_link::exchange(outgoing_call &asked, setback &why) {
  constexpr auto none = error::effect::none;
  if (asked.request.size() > limits_.longest) [[unlikely]] {
    co_yield fail_with(
        failure(errc::too_long,
                "a call of {:?} has a request of {} bytes, and the server takes {}: use bulk data, or "
                "raise client_limits::longest",
                asked.name, asked.request.size(), limits_.longest));
  }
  pending call(*this, asked, why);
  if (call.charge <= room_ && waiting_for_room_.empty()) {
    take_slot(call);
  } else if (auto const cancelled = co_await pending::news(call); cancelled != std::errc()) {
    call.fail(std::make_error_code(cancelled),
              fmt::format("{} before the server had room for it", cancellation_verb(cancelled)), none);
    why = setback::final;
    co_yield fail_with(*call.failure);
  }
  protocol::head head(kind::request, call.id);
  head.add(asked.method);
  head.add(asked.types->hash);
  std::optional<error> unsent;
  if (takes_calls_ && (asked.lent.into.length() != 0 || asked.lent.from.length() != 0)) {
    auto const lent = co_await as_result(lend(call, head));
    if (!lent) unsent = lent.error();
  }
  if (!unsent && !takes_calls_) [[unlikely]]
    unsent.emplace(errc::unavailable, "its connection has ended");
  call.may_be_sent = !unsent;
  if (!unsent && !messages_.try_enqueue(head.encoded(), call.copied_from, asked.request)) {
    auto const sent = co_await as_result(messages_.enqueue(head.encoded(), call.copied_from, asked.request));
    if (!sent && !sent.error().may_have_taken_effect()) unsent = sent.error();
  }
  if (unsent) [[unlikely]] {
    takes_calls_ &= !messages_.qp_ptr()->failure() && unsent->code() != errc::peer_closed;
    why = takes_calls_ ? setback::final : setback::did_not_run;
    call.fail(unsent->code(), fmt::format("was not sent: {}", unsent->what()), none);
    co_yield fail_with(*call.failure);
  }

  auto const cancelled = co_await pending::news(call);
  if (!call.is_answered) [[unlikely]] {
    call.give_up(cancelled);
    if (!call.grants.empty()) co_await wait_for_release(call);
    if (!call.is_answered || call.failure) {
      why = setback::final;
      call.fail(std::make_error_code(cancelled), cancellation_verb(cancelled), error::effect::possible);
    }
  }
  for (auto &each : call.grants) {
    if (call.is_answered) co_await lender::take_back(impl_access::pointer_of(*messages_.qp_ptr()), each);
    if (!call.is_answered) co_await lender::revoke_aside(each);
    try {
      each.revoke();
    } catch (error const &refusal) {
      why = setback::final;
      call.fail(refusal.code(), fmt::format("has ended, but {}", refusal.what()), error::effect::possible);
    }
  }
  if (call.failure) [[unlikely]]
    co_yield fail_with(*call.failure);
}

// Makes the head anew, since the flags come first.
task<void> client_link::lend(pending &call, protocol::head &head) {
  auto const &[into, from] = call.asked.lent;
  auto const is_copied = [&](local_slice const &range) {
    return (!has_windows_ || range.lkey() == 0) && range.is_host_memory() &&
           range.length() <= protocol::longest_copied_bulk;
  };
  call.copies_into = is_copied(into);
  if (is_copied(from)) call.copied_from = from;
  auto const flags = protocol::has_bulk | (is_copied(into) ? protocol::copies_into : 0) |
                     (is_copied(from) ? protocol::copies_from : 0);
  head = {kind::request, call.id, static_cast<std::uint8_t>(flags)};
  head.add(call.asked.method);
  head.add(call.asked.types->hash);
  for (auto const *const range : {&into, &from}) {
    if (range->length() == 0 || is_copied(*range)) {
      head.add(remote_mr(nullptr, range->length(), 0));
      continue;
    }
    auto const rights = range == &into ? access::remote_write : access::remote_read;
    auto lent =
        co_await lender::lend(impl_access::pointer_of(*messages_.qp_ptr()), *range, rights, loan_of::call);
    head.add(call.grants.emplace_back(std::move(lent)).remote().range());
  }
}

// A key that is revoked and then used fails the connection, and every other call with it.
task<void> client_link::wait_for_release(pending &call) {
  auto const until = after(impl_of(*messages_.qp_ptr()).options().grace);
  for (std::errc late{}; !call.is_released && !call.is_answered && late == std::errc();)
    late = co_await uncancellable(with_deadline(until, pending::news(call)));
}

void client_link::notify(protocol::head const &head) {
  if (tasks_ == nullptr || (late_notices_ == 0 && messages_.try_enqueue(head.encoded()))) return;
  tasks_->spawn([](client_link &self, protocol::head kept, std::unique_ptr<use> /*counted*/) -> task<void> {
    static_cast<void>(co_await as_result(self.messages_.enqueue(kept.encoded())));
  }(*this, head, std::make_unique<use>(late_notices_)));
}

task<void> client_link::read_replies() {
  // With more in a frame, client and server would only take turns.
  constexpr unsigned calls_in_a_frame = 16;
  use const used(users_);
  try {
    unsigned resumed = 0;
    while (auto frame = co_await messages_.recv()) {
      auto *const answered = accept(std::move(*frame));
      if (answered != nullptr && answered->can_resume()) answered->run();
      if (++resumed % calls_in_a_frame == 0) messages_.flush();
    }
    // A server closes only when it has answered every call that it began.
    end({errc::unavailable, "the server has stopped"}, setback::did_not_run);
  } catch (error const &cause) {
    end(cause, setback::lost);
  } catch (std::bad_alloc const &) {
    end({errno_code(ENOMEM), "there is no memory for a reply"}, setback::lost);
  }
}

client_link::pending *client_link::accept(channel::message &&frame) {
  auto const said = protocol::parse(frame.bytes());
  if (said.what == kind::probe) [[unlikely]] {
    if (late_notices_ > 2 * slots_.size() + 1)
      throw failure(errc::peer_violation, "the server probes, and takes no answers");
    notify({kind::probe, 0});
    return nullptr;
  }
  if (said.what == kind::request || said.what == kind::cancel || protocol::slot_of(said.id) >= slots_.size())
      [[unlikely]]
    throw failure(errc::peer_violation, "the server sent something that answers no call");
  auto &own = slots_[protocol::slot_of(said.id)];
  // A cancellation that crosses the reply gets an answer of its own.
  if (own.id != said.id || own.charge == 0) [[unlikely]]
    return nullptr;
  auto *const call = own.caller;
  bool const is_last = said.what == kind::reply || said.what == kind::failure;
  if (call == nullptr) [[unlikely]] {
    if (is_last) free(own);
    return nullptr;
  }
  auto &asked = call->asked;
  if (said.what == kind::released) {
    call->is_released = true;
    if (call->has_given_up) call->wake();
  } else if (said.what == kind::pushed) {
    auto const into = asked.lent.into.bytes();
    if (!call->copies_into || said.offset > into.size() || said.body.size() > into.size() - said.offset)
      throw failure(errc::peer_violation, "the server pushed bytes beyond what it was lent");
    std::ranges::copy(said.body, into.subspan(said.offset).begin());
  } else if (said.what == kind::failure) {
    accept_failure(*call, static_cast<protocol::fault>(said.detail),
                   {reinterpret_cast<char const *>(said.body.data()), said.body.size()});
  } else if (asked.joined.size() + said.body.size() > limits_.longest) {
    throw failure(errc::peer_violation, "the server sent a reply of more than {} bytes", limits_.longest);
  } else if (is_last && asked.joined.empty()) {
    asked.reply = said.body;
    asked.frame = std::move(frame);
  } else {
    asked.joined.insert(asked.joined.end(), said.body.begin(), said.body.end());
    asked.reply = asked.joined;
  }
  if (!is_last) return nullptr;
  call->is_answered = true;
  free(own);
  return call;
}

void client_link::accept_failure(pending &call, protocol::fault cause, std::string_view text) {
  using enum protocol::fault;
  auto const effect =
      cause >= reply_too_long && cause != stopping ? error::effect::possible : error::effect::none;
  auto const code = cause == unknown_method ? errc::unknown_method
                    : cause == wrong_type   ? errc::wrong_type
                    : cause == stopping     ? errc::unavailable
                    : cause >= thrown       ? errc::handler_failed
                                            : errc::too_long;
  call.fail(code, fmt::format("({}) failed, and the server says {:?}", call.asked.types->text, text), effect);
  if (cause == stopping) call.so_far = setback::did_not_run;
  if (cause >= stopping) takes_calls_ = false;
}

void client_link::end(error const &cause, setback so_far) {
  if (std::exchange(tasks_, nullptr) == nullptr) return;
  takes_calls_ = false;
  for (auto &each : slots_) {
    if (auto *const call = each.caller) {
      bool const may_have_run = so_far != setback::did_not_run;
      call->fail(
          cause.code(),
          fmt::format("{}: {}", may_have_run ? "was lost, and may have run" : "did not run", cause.what()),
          may_have_run ? error::effect::possible : error::effect::none);
      call->so_far = so_far;
      call->is_answered = true;
      call->wake();
    }
    if (each.charge != 0) free(each);
  }
  admit_waiting();
  impl_of(*messages_.qp_ptr()).close();
}

}  // namespace verbena::detail
