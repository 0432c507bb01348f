#include <algorithm>
#include <typeinfo>

#include "base/errors.h"
#include "channel/channel_core.h"
#include "memory/domain.h"

namespace verbena::detail {

// The receive that the next message will fill, if nothing but that message is left to wait for.
[[gnu::always_inline]] inline channel_core::letter *channel_core::expected_in_place() {
  auto const &loop = *cq_.owner();
  if (!loop.has_nothing_else() || !receivers_.empty() || !unread_.empty()) return nullptr;
  // The loop would be idle, so posting receives now delays nobody.
  restock();
  auto *const next = pair_->receives.oldest_posted();
  bool const is_quiet = loop.has_nothing_else() && !cq_.has_unposted() && !has_peer_ended_ && !failure_ &&
                        !is_closing_ && offered_.empty() && senders_.empty() && credits_.peer_can_spend();
  return is_quiet && next != nullptr && typeid(*next) == typeid(letter) ? static_cast<letter *>(next)
                                                                        : nullptr;
}

// Polls without leaving the caller, and tells whether that gave it a small message. All that can be known is
// worked out beforehand. Whatever else comes, or is in doubt, is left to accept().
[[gnu::always_inline]] inline bool channel_core::take_in_place(channel_wait &receive) {
  auto *const next = expected_in_place();
  if (next == nullptr) return false;
  auto const longest = std::min(copy_limit_, room_in(receive));
  auto const spent = credits_.spent();
  __builtin_prefetch(next->buffer.slice().addr());
  next->is_offer = false;
  next->is_here = true;
  cq_.owner()->take_turn_in_place();

  ibv_wc completion;
  int const count = cq_.spin_for_one(completion);
  if (count != 1 || &named_by(completion) != next || completion.status != IBV_WC_SUCCESS ||
      !wire::has_header(completion) || completion.byte_len > longest ||
      wire::header::credits_of_message(completion.imm_data) > spent) [[unlikely]] {
    cq_.hand_on(count, completion);
    return false;
  }
  pair_->receives.retire_receive(*next);
  next->holds_room = true;
  next->size = completion.byte_len;
  credits_.note_arrival();
  credits_.regain(wire::header::credits_of_message(completion.imm_data), false);
  hand_over(*next, receive);
  if (credits_.must_restock()) [[unlikely]]
    run_soon();
  return true;
}

inline bool channel_core::start_receiving(channel_wait &receive, std::coroutine_handle<> caller,
                                          fiber *chain) {
  if (pair_->receives.is_home_of(chain) && take_in_place(receive)) return false;
  return join_receivers(receive, caller, chain);
}

bool channel_wait::start_receiving(std::coroutine_handle<> caller, fiber *chain) {
  return core->start_receiving(*this, caller, chain);
}

[[gnu::noinline]] bool channel_core::join_receivers(channel_wait &receive, std::coroutine_handle<> caller,
                                                    fiber *chain) {
  if (!is_at_home(chain)) [[unlikely]]
    admit("a recv on a channel", chain);
  if (!unread_.empty() || has_peer_ended_ || failure_) {
    // A reader that always finds a message never lets the loop turn.
    if (credits_.has_batch()) {
      restock();
      return_credit();
    }
    run_soon();
    if (receivers_.empty() && serve(receive)) return false;
  }
  receive.wait_in(caller, chain);
  enqueue(receive, receivers_, stage::receiving);
  return true;
}

void channel_core::serve_receivers() {
  if (fetch_ && fetch_->now == operation::stage::ended) finish_fetch();
  while (!receivers_.empty()) {
    try {
      if (!serve(receivers_.front())) return;
      wake(receivers_.front());
    } catch (error const &why) {
      wake(receivers_.front(), why);
    }
  }
}

// Tells whether the receive is done: it has a message, or there will be no more.
bool channel_core::serve(channel_wait &receive) {
  if (fetch_) return false;
  if (unread_.empty()) {
    if (is_stopped_ || (failure_ && !has_peer_ended_)) throw explain("a recv");
    return has_peer_ended_;
  }
  auto &oldest = unread_.front();
  if (receive.whose != channel_wait::memory::library && oldest.size > receive.bytes.length()) {
    throw failure(errc::too_long,
                  "the next message has {} bytes, and the buffer {}: it stays for a recv with more room",
                  oldest.size, receive.bytes.length());
  }
  if (!oldest.is_here) {
    if (failure_ || has_peer_ended_) throw explain("a recv");
    if (!pair_->has_failed()) start_fetch(oldest, receive);
    return false;
  }
  if (oldest.size > room_in(receive)) {
    throw failure(
        errno_code(EINVAL),
        "the next message has been copied to this host, and a device's memory cannot take it: use recv()");
  }
  hand_over(oldest, receive);
  return true;
}

void channel_core::start_fetch(letter const &oldest, channel_wait &receive) {
  // Behind this read, the credit for the last would come too late for the peer to offer the next meanwhile.
  restock();
  return_credit();
  auto const &domain = pair_->domain();
  bool const is_unregistered = receive.whose == channel_wait::memory::unregistered;
  if (receive.whose == channel_wait::memory::library ||
      (is_unregistered && oldest.size <= staging_pool::copy_limit)) {
    auto buffer = borrow(domain, oldest.size);
    fetch_.emplace(*this, oldest.range, buffer.slice().slice(0, oldest.size));
    fetch_->buffer = std::move(buffer);
  } else if (is_unregistered) {
    auto region = domain->reg_mr(receive.bytes.addr(), oldest.size, access::local_write);
    fetch_.emplace(*this, oldest.range, region.slice());
    fetch_->registration = std::move(region);
  } else {
    fetch_.emplace(*this, oldest.range, receive.bytes.slice(0, oldest.size));
  }
  if (!fetch_->buffer) fetch_->receiver = &receive;
  pair_->sends.start(*fetch_, {}, nullptr);
}

void channel_core::finish_fetch() {
  auto *const receiver = fetch_->receiver;
  auto const *const kept = fetch_->find_extras();
  if (kept != nullptr && kept->failure) {
    note_failed_request(*fetch_);
  } else if (!is_stopped_ && receiver != nullptr) {
    mark_taken(unread_.front(), *receiver);
    wake(*receiver);
  } else if (!is_stopped_) {
    unread_.front().buffer = std::move(fetch_->buffer);
    unread_.front().is_here = true;
  }
  fetch_.reset();
}

void channel_core::restock() {
  if (spent_.empty() || failure_ || has_peer_ended_) return;
  try {
    for (auto &each : spent_) {
      if (!each.buffer) each.buffer = borrow(pair_->domain(), limits_.small);
    }
  } catch (error const &shortage) {
    return fail(shortage);
  }
  while (!spent_.empty()) {
    auto &next = spent_.pop_front();
    next.aim_at({next.buffer.slice().addr(), limits_.small, next.buffer.slice().lkey()});
    next.give_room_back();
    spent_.empty() ? pair_->receives.post_now(next) : pair_->receives.line_up(next);
  }
  credits_.note_receives_posted();
}

}  // namespace verbena::detail
