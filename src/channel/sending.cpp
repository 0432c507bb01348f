#include <verbena/cancellation.h>
#include <verbena/grant.h>
#include <verbena/result.h>

#include <algorithm>

#include "base/errors.h"
#include "channel/channel_core.h"
#include "queue/posting.h"

namespace verbena::detail {

// A large message's place in line. It is taken before the grant is made, so that no later send overtakes it,
// and holds up those behind it until it is awaited.
class [[nodiscard]] channel_core::offering final : public channel_wait {
 public:
  offering(channel_core &on, local_slice const &message) : channel_wait(on, message, memory::lent) {
    enqueue(*this, on.senders_, stage::sending);
    on.run_soon();
  }

  // Ends when the peer has taken the message.
  struct taken final : awaiter<taken> {
    explicit taken(offering &offered) : place(offered) {}

    bool suspend(std::coroutine_handle<> caller, fiber *chain) {
      if (place.now == stage::ended) return false;
      place.core->admit("a send on a channel", chain);
      place.wait_in(caller, chain);
      place.core->serve_senders();
      return true;
    }
    void await_resume() { place.conclude(); }

    offering &place;
  };

  remote_mr range;
  std::uint64_t number = 0;
};

[[gnu::always_inline]] inline channel_core::envelope &channel_core::address(wire::kind what,
                                                                            local_slice const &body) {
  auto &next = spare_.pop_front();
  next.aim_at(body);
  next.holds = what;
  // Solicited, for a peer whose CQ wakes for nothing else.
  next.request.send_flags = IBV_SEND_INLINE | IBV_SEND_SOLICITED;
  next.request.imm_data = wire::header{what, credits_.repay()}.encode();
  return next;
}

channel_core::envelope &channel_core::seal(wire::kind what, std::span<std::byte const> body) {
  auto const &room = spare_.front().buffer.slice();
  std::ranges::copy(body, room.bytes().begin());
  return address(what, {room.addr(), body.size(), room.lkey()});
}

// The device copies such a message while it is posted, so we need not.
[[gnu::always_inline]] inline bool channel_core::send_inline(local_slice const &bytes, fiber const *chain) {
  auto &sends = pair_->sends;
  if (bytes.length() > inline_limit_ || !bytes.is_host_memory() || !sends.is_home_of(chain) ||
      !takes_sends_ || !senders_.empty() || !credits_.can_spend() || spare_.empty() || !sends.can_post_now())
      [[unlikely]]
    return false;
  credits_.spend();
  sends.post_and_poll(address(wire::kind::message, bytes));
  return true;
}

bool channel_core::start_small(channel_wait &send, std::coroutine_handle<> caller, fiber *chain) {
  if (!is_at_home(chain) || !takes_sends_) [[unlikely]]
    check_send(send.bytes.length(), chain);
  if (senders_.empty() && credits_.can_spend() && can_post()) [[likely]] {
    credits_.spend();
    // The caller goes on, and may be long in letting the loop turn.
    post_now(wire::kind::message, send.bytes.bytes());
    return false;
  }
  send.wait_in(caller, chain);
  enqueue(send, senders_, stage::sending);
  run_soon();
  return true;
}

task<void> channel_core::start_large(channel_wait const &send, fiber const *chain) {
  check_send(send.bytes.length(), chain);
  return lend_and_offer(shared_from_this(), send.bytes, send.whose);
}

void channel_core::check_send(std::size_t length, fiber const *chain) {
  admit("a send on a channel", chain);
  if (!takes_sends_) throw explain("a send");
  if (length > limits_.longest) {
    throw failure(errc::too_long,
                  "a message of {} bytes is too long for its channel, which takes {}: raise "
                  "channel_options::longest at both ends",
                  length, limits_.longest);
  }
}

// However this ends, the grant is revoked before the caller resumes.
task<void> channel_core::lend_and_offer(std::shared_ptr<channel_core> self, local_slice bytes,
                                        channel_wait::memory whose) {
  offering place(*self, bytes);
  auto lending = whose == channel_wait::memory::registered
                     ? self->qp_->lend(bytes, access::remote_read)
                     : self->qp_->lend(bytes.addr(), bytes.length(), access::remote_read);
  // Cancelling a window's bind would fail the QP.
  auto lent = co_await as_result(uncancellable(std::move(lending)));
  // If the QP has failed, the channel is about to, and can better say why.
  if (!self->pair_->has_failed()) place.range = lent.value().remote();
  co_await offering::taken(place);
}

void channel_core::serve_senders() {
  while (!offered_.empty() && credits_.was_taken(static_cast<offering &>(offered_.front()).number))
    wake(offered_.front());
  if (failure_ || has_peer_ended_) [[unlikely]]
    return refuse_senders();
  while (!senders_.empty() && senders_.front().is_waiting() && credits_.can_spend() && can_post()) {
    auto &first = senders_.pop_front();
    auto const number = credits_.spend();
    if (first.whose != channel_wait::memory::lent) {
      pair_->sends.line_up(seal(wire::kind::message, first.bytes.bytes()));
      wake(first);
      continue;
    }
    auto &large = static_cast<offering &>(first);
    large.number = number;
    enqueue(large, offered_, stage::offered);
    auto const body = large.range.serialize();
    pair_->sends.line_up(seal(wire::kind::offer, std::as_bytes(std::span(body))));
  }
}

void channel_core::refuse_senders() {
  while (!offered_.empty()) wake(offered_.front(), explain("a send", error::effect::possible));
  while (!senders_.empty()) wake(senders_.front(), explain("a send"));
}

void channel_core::post_now(wire::kind what, std::span<std::byte const> body) {
  auto &sends = pair_->sends;
  auto &frame = seal(what, body);
  // Other frames are sent in the middle of work that a completion would disturb.
  if (what == wire::kind::message && sends.can_post_now()) {
    sends.limit_inline(frame);
    return sends.post_and_poll(frame);
  }
  sends.line_up(frame);
  sends.flush();
}

void channel_core::return_credit() {
  if (credits_.must_repay() && can_post() && !is_over()) post_now(wire::kind::credit, {});
}

void channel_core::end_if_closing() {
  if (!is_closing_ || is_over() || !senders_.empty() || !offered_.empty() || !credits_.can_end() ||
      !can_post())
    return;
  has_sent_end_ = true;
  post_now(wire::kind::end, {});
}

void channel_core::envelope::end(ibv_wc const &completion) {
  if (core.spare_.empty() || holds == wire::kind::end) core.run_soon();
  core.spare_.push_front(*this);
  if (completion.status == IBV_WC_SUCCESS) [[likely]] {
    core.has_delivered_end_ |= holds == wire::kind::end;
    return;
  }
  core.has_lost_message_ |= holds == wire::kind::message;
  core.note_failed_request(*this);
}

}  // namespace verbena::detail

bool verbena::channel::sending::suspend(std::coroutine_handle<> caller, detail::fiber *chain) {
  return !core->send_inline(bytes, chain) && start(caller, chain);
}

[[gnu::noinline]] bool verbena::channel::sending::start(std::coroutine_handle<> caller,
                                                        detail::fiber *chain) {
  if (core->is_small(*this)) return core->start_small(*this, caller, chain);
  return large_.emplace(core->start_large(*this, chain)).suspend(caller, chain);
}
