#include <algorithm>

#include "base/errors.h"
#include "channel/channel_core.h"
#include "memory/pd_impl.h"

namespace verbena::detail {

task<void> channel_core::receive_on_owner(std::shared_ptr<channel_core> self, channel_wait &outer) {
  struct relayed final : awaiter<relayed>, channel_wait {
    relayed(channel_core &on, channel_wait &of) : channel_wait(on, of.bytes, of.whose), result(of) {}
    bool suspend(std::coroutine_handle<> caller, fiber *chain) { return start_receiving(caller, chain); }
    void await_resume() {
      result.has_message = has_message;
      result.source = core->weak_from_this();
      result.length = length;
      result.buffer = std::move(buffer);
    }
    channel_wait &result;
  };
  auto const ended = co_await as_result(relayed(*self, outer));
  if (!ended) co_yield fail_with(ended.error());
}

inline bool channel_core::start_receiving(channel_wait &receive, std::coroutine_handle<> caller,
                                          fiber *chain) {
  if (!cq_.is_owned_by(chain)) [[unlikely]]
    return start_detour(receive, receive_on_owner(shared_from_this(), receive), caller, chain);
  if (!admit(receive, "a recv on a channel", *chain)) return false;
  if (!unread_.empty() || has_peer_ended_ || failure_) {
    // A reader that always finds a message never lets the loop turn.
    if (credits_.has_batch()) {
      restock();
      return_credit();
    }
    run_soon();
    if (receivers_.empty() && serve(receive)) return false;
  } else {
    restock();  // The caller is about to wait, so this delays nobody.
  }
  receive.wait_in(caller, chain);
  bool const is_alone = receivers_.empty();
  enqueue(receive, receivers_, stage::receiving);
  return !is_alone || !receive_in_place();
}

bool channel_wait::start_receiving(std::coroutine_handle<> caller, fiber *chain) {
  return core->start_receiving(*this, caller, chain);
}

void channel_core::put_back(pooled buffer, std::span<std::byte const> content) {
  if (!buffer) {
    buffer = borrow(pair_->domain(), content.size());
    std::ranges::copy(content, buffer.slice().bytes().begin());
  }
  cq_.post([self = shared_from_this(), buffer = std::move(buffer), size = content.size()]() mutable {
    if (self->is_stopped_) return;
    auto &returned = self->returned_.emplace_back(*self);
    returned.buffer = std::move(buffer);
    returned.size = size;
    returned.is_here = returned.is_returned = true;
    self->unread_.push_front(returned);
    self->run_soon();
  });
}

void channel_core::forget_returned(receive_buffer const &taken) {
  returned_.remove_if([&](receive_buffer const &each) { return &each == &taken; });
}

void channel_core::serve_receivers() {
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
  if (read_) return false;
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
    if (!pair_->has_failed()) start_read(oldest, receive);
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

void channel_core::start_read(receive_buffer &oldest, channel_wait &receive) {
  // Behind this read, the credit for the last would come too late for the peer to offer the next meanwhile.
  restock();
  return_credit();
  auto const &domain = pair_->domain();
  bool const is_unregistered = receive.whose == channel_wait::memory::unregistered;
  pooled buffer;
  std::optional<local_mr> registration;
  if (receive.whose == channel_wait::memory::library ||
      (is_unregistered && oldest.size <= staging_pool::copy_limit)) {
    buffer = borrow(domain, oldest.size);
  } else if (is_unregistered) {
    registration = domain->reg_mr(receive.bytes.addr(), oldest.size, access::local_write);
  }
  auto &read = read_.emplace(*this, oldest);
  read.into = (buffer         ? buffer.slice()
               : registration ? registration->slice()
                              : receive.bytes)
                  .slice(0, oldest.size);
  read.receiver = buffer ? nullptr : &receive;
  read.buffer = std::move(buffer);
  read.registration = std::move(registration);
  read_on();
}

void channel_core::read_on() {
  auto &read = *read_;
  read.aim_at(
      read.into.slice(read.done, std::min(read.into.length() - read.done, pair_->sends.limits.longest)));
  read.wr.rdma = {reinterpret_cast<std::uintptr_t>(read.of.range.addr()) + read.done, read.of.range.rkey()};
  pair_->sends.enqueue(read);
}

void channel_core::rendezvous_read::end() {
  auto &self = core;
  done += length;
  if (status != outcome::ok) {
    self.note_failed_request(*this);
  } else if (done != into.length() && !self.pair_->has_failed()) {
    return self.read_on();
  } else if (done == into.length() && !self.is_stopped_ && receiver != nullptr) {
    self.mark_taken(of, *receiver);
    self.wake(*receiver);
  } else if (done == into.length() && !self.is_stopped_) {
    of.buffer = std::move(buffer);
    of.is_here = true;
  }
  self.read_.reset();
  self.run_soon();
}

void channel_core::restock() {
  if (spent_.empty() || failure_ || has_peer_ended_) return;
  // With none posted, no flush would bring the news.
  if (pair_->receives.is_drained()) return posted_receives_ == 0 ? fail_with_qp() : void();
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
    ++posted_receives_;
    spent_.empty() ? pair_->receives.post_now(&next) : pair_->receives.enqueue(next);
  }
  credits_.note_receives_posted();
}

}  // namespace verbena::detail
