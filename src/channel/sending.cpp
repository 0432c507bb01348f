#include <verbena/cancellation.h>
#include <verbena/grant.h>
#include <verbena/result.h>

#include <algorithm>

#include "base/errors.h"
#include "channel/channel_core.h"
#include "memory/pd_impl.h"
#include "transfer/grants.h"

namespace verbena::detail {

// A large message's place in queue. It is taken before the grant is made, so that no later send overtakes it,
// and holds up those behind it until it is awaited.
class [[nodiscard]] channel_core::rendezvous_request final : public channel_wait {
 public:
  rendezvous_request(channel_core &on, local_slice const &message) : channel_wait(on, message, memory::lent) {
    enqueue(*this, on.senders_, stage::sending);
    on.run_soon();
  }

  // Ends when the peer has taken the message.
  struct taken final : awaiter<taken> {
    explicit taken(rendezvous_request &offered) : place(offered) {}

    bool suspend(std::coroutine_handle<> caller, fiber *chain) {
      if (place.now == stage::ended) return false;
      if (chain->is_cancelled()) {
        place.core->wake(place, *cancellation(chain->reason, "a send on a channel"));
        place.core->run_soon();  // It has held up those behind it.
        return false;
      }
      place.wait_in(caller, chain);
      place.core->serve_senders();
      return true;
    }
    std::optional<error> take_failure() { return place.take_failure(); }
    void await_resume() { place.conclude(); }

    rendezvous_request &place;
  };

  remote_mr range;
  std::uint64_t number = 0;
};

[[gnu::always_inline]] inline channel_core::eager_buffer &channel_core::next_frame(
    wire::kind what, std::span<std::byte const> body) {
  auto &next = spare_.pop_front();
  next.aim_at({const_cast<std::byte *>(body.data()), body.size(), 0});
  next.holds = what;
  // Solicited, for a peer whose CQ wakes for nothing else.
  next.send_flags =
      IBV_SEND_SOLICITED | (body.size() <= pair_->sends.limits.inline_size ? unsigned{IBV_SEND_INLINE} : 0U);
  next.imm_data = wire::header{what, credits_.repay()}.encode();
  return next;
}

request &channel_core::eager_buffer::with_copy() {
  std::ranges::copy(slice().bytes(), buffer.slice().bytes().begin());
  aim_at({buffer.slice().addr(), length, buffer.slice().lkey()});
  return *this;
}

// The caller goes on, and may be long in letting the loop turn. The device copies an inline body as it is
// posted.
[[gnu::always_inline]] inline void channel_core::post_now(wire::kind what, std::span<std::byte const> body) {
  auto &sends = pair_->sends;
  auto &frame = next_frame(what, body);
  bool const is_inline = (frame.send_flags & IBV_SEND_INLINE) != 0;
  sends.post_now(is_inline ? &frame : &frame.with_copy());
  if (is_inline && sends.is_pending(frame)) [[unlikely]]
    frame.with_copy();
}

void channel_core::post_hello(std::span<std::byte const> body) { post_now(wire::kind::hello, body); }

inline bool channel_core::start_sending(channel_wait &send, std::coroutine_handle<> caller, fiber *chain) {
  if (!cq_.is_owned_by(chain) || chain->is_cancelled() || !takes_sends_ || !is_small(send) ||
      !senders_.empty() || !credits_.can_spend() || !can_post()) [[unlikely]]
    return send_slowly(send, caller, chain);
  credits_.spend();
  post_now(wire::kind::message, send.bytes.bytes());
  return false;
}

bool channel_core::send_slowly(channel_wait &send, std::coroutine_handle<> caller, fiber *chain) {
  if (!cq_.is_owned_by(chain))
    return start_detour(send, send_on_owner(shared_from_this(), send.bytes, send.whose), caller, chain);
  if (!admit(send, "a send on a channel", *chain)) return false;
  if (!takes_sends_) throw explain("a send");
  if (send.bytes.length() > limits_.longest) {
    throw failure(errc::too_long,
                  "a message of {} bytes is too long for its channel, which takes {}: raise "
                  "channel_options::longest at both ends",
                  send.bytes.length(), limits_.longest);
  }
  if (!is_small(send) && (send.bytes.length() > split_limit_ || !send.bytes.is_host_memory()))
    return send.detour.emplace(send_by_rendezvous(shared_from_this(), send.bytes, send.whose))
        .suspend(caller, chain);
  send.wait_in(caller, chain);
  enqueue(send, senders_, stage::sending);
  run_soon();
  return true;
}

task<void> channel_core::send_on_owner(std::shared_ptr<channel_core> self, local_slice bytes,
                                       channel_wait::memory whose) {
  auto const sent = co_await as_result(channel::sending(*self, bytes, whose));
  if (!sent) co_yield fail_with(sent.error());
}

// However this ends, the grant is revoked before the caller resumes.
task<void> channel_core::send_by_rendezvous(std::shared_ptr<channel_core> self, local_slice bytes,
                                            channel_wait::memory whose) {
  rendezvous_request place(*self, bytes);
  pooled copy;
  if (whose == channel_wait::memory::unregistered && bytes.length() <= staging_pool::copy_limit) {
    copy = borrow(self->pair_->domain(), bytes.length());
    std::ranges::copy(bytes.bytes(), copy.slice().bytes().begin());
    bytes = copy.slice().slice(0, bytes.length());
  }
  auto lending = lender::lend(self->pair_, bytes, access::remote_read, loan_of::message);
  // Cancelling a window's bind would fail the QP.
  auto lent = co_await as_result(uncancellable(std::move(lending)));
  // If the QP has failed, the channel is about to, and can better say why.
  if (!self->pair_->has_failed()) place.range = lent.value().remote();
  auto const taken = co_await as_result(rendezvous_request::taken(place));
  if (!taken) co_yield fail_with(taken.error());
  co_await lender::take_back(self->pair_, *lent);
}

// A message's frames go out together, so that cancelling cannot tear it.
bool channel_core::can_post_whole(channel_wait const &send) {
  std::size_t frames = 1;
  if (send.whose != channel_wait::memory::lent && !is_small(send))
    frames += (send.bytes.length() - 1) / copy_limit_;
  if (!credits_.can_spend(frames) || !can_post()) return false;
  for (auto each = spare_.begin(); each != spare_.end() && frames != 0; ++each) --frames;
  return frames == 0;
}

void channel_core::serve_senders() {
  while (!offered_.empty() && credits_.was_taken(static_cast<rendezvous_request &>(offered_.front()).number))
    wake(offered_.front());
  if (failure_ || has_peer_ended_) [[unlikely]]
    return refuse_senders();
  while (!senders_.empty() && senders_.front().is_waiting() && can_post_whole(senders_.front())) {
    auto &first = senders_.pop_front();
    auto const number = credits_.spend();
    if (first.whose != channel_wait::memory::lent) {
      auto rest = first.bytes.bytes();
      for (; rest.size() > copy_limit_; rest = rest.subspan(copy_limit_), credits_.spend())
        pair_->sends.enqueue(next_frame(wire::kind::part, rest.first(copy_limit_)).with_copy());
      pair_->sends.enqueue(next_frame(wire::kind::message, rest).with_copy());
      wake(first);
      continue;
    }
    auto &large = static_cast<rendezvous_request &>(first);
    large.number = number;
    enqueue(large, offered_, stage::offered);
    auto const body = large.range.serialize();
    pair_->sends.enqueue(next_frame(wire::kind::rendezvous, std::as_bytes(std::span(body))).with_copy());
  }
}

void channel_core::refuse_senders() {
  for (; !offered_.empty(); ++refused_rendezvous_)
    wake(offered_.front(), explain("a send", error::effect::possible));
  while (!senders_.empty()) wake(senders_.front(), explain("a send"));
}

void channel_core::return_credit() {
  if (credits_.must_repay() && can_post() && !is_over()) post_now(wire::kind::credit, {});
}

void channel_core::end_if_closing() {
  if (!is_closing_ || is_over() || !senders_.empty() || !offered_.empty() || !credits_.can_end() ||
      !can_post())
    return;
  has_sent_end_ = true;
  credits_.owe_all();
  post_now(wire::kind::end, {});
}

void channel_core::eager_buffer::end() {
  if (core.spare_.empty() || !core.senders_.empty() || holds == wire::kind::end) core.run_soon();
  core.spare_.push_front(*this);
  if (holds == wire::kind::end) [[unlikely]]
    core.end_outcome_ = status;
  if (status == outcome::ok) [[likely]]
    return;
  core.has_lost_message_ |= holds == wire::kind::message;
  core.note_failed_request(*this);
}

}  // namespace verbena::detail

bool verbena::channel::sending::suspend(std::coroutine_handle<> caller, detail::fiber *chain) {
  return core->start_sending(*this, caller, chain);
}
