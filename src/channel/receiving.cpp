// Handing messages that have come to those who ask for them.
#include "channel/channel_core.h"
#include "transfer/head_relay.h"

namespace verbena::detail {

// Tells whether the receive is done: it has a message, or there will be no more.
[[gnu::always_inline]] inline bool channel_core::serve(channel_wait &receive) {
  if (read_ && read_->receiver != nullptr) [[unlikely]]
    return false;
  if (unread_.empty()) [[unlikely]] {
    if (is_stopped_ || (failure_ && !has_peer_ended_)) throw explain("a recv");
    return has_peer_ended_;
  }
  auto &oldest = unread_.front();
  auto &rest = oldest.rest;
  bool const is_offer = oldest.offered != 0;
  if (auto const size = is_offer ? oldest.offered : rest.front().size(); !fits(size, receive)) [[unlikely]]
    refuse_too_long(size, receive);
  if (is_offer) [[unlikely]] {
    // A read may end at once, so its receiver must be in the queue. If it fails, its completion says why.
    if (read_ || !receive.is_linked()) return false;
    if (failure_ || has_peer_ended_) throw explain("a recv");
    start_read(unread_.begin(), &receive);
    return false;
  }
  hand_over(receive, rest);
  if (rest.records == 0) drop(unread_.begin());
  return true;
}

void channel_core::refuse_too_long(std::size_t size, channel_wait const &receive) {
  throw failure(errc::too_long,
                "the next message has {} bytes, and the buffer {}: it stays for a recv with more room", size,
                receive.bytes.length());
}

void channel_core::drop(arrivals::iterator spent) {
  credits_.note_taken(spent->credits);
  spent->rest.buffer = {};
  spare_arrivals_.splice(spare_arrivals_.begin(), unread_, spent);
  run_soon();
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

[[gnu::always_inline]] inline bool channel_core::receive_here(channel_wait &receive,
                                                              std::coroutine_handle<> caller, fiber *chain) {
  if (!admit(receive, "a recv on a channel", *chain)) return false;
  if (!unread_.empty() || has_peer_ended_ || failure_) {
    // A reader that always finds a message never lets the loop turn.
    if (credits_.has_batch()) [[unlikely]] {
      post_open_frame();
      return_credit();
    }
    if (receivers_.empty() && serve(receive)) return false;
    run_soon();
  } else {
    post_open_frame();  // The caller is about to wait, so this delays nobody.
  }
  receive.wait_in(caller, chain);
  enqueue(receive, receivers_, stage::receiving);
  return true;
}

inline bool channel_core::start_receiving(channel_wait &receive, std::coroutine_handle<> caller,
                                          fiber *chain) {
  if (!cq_.is_owned_by(chain) || !receive.bytes.is_host_memory()) [[unlikely]]
    return start_detour(receive, on_its_owner(receive_on_owner(shared_from_this(), receive)), caller, chain);
  return receive_here(receive, caller, chain);
}

bool channel_wait::start_receiving(std::coroutine_handle<> caller, fiber *chain) {
  return core().start_receiving(*this, caller, chain);
}

task<void> channel_core::receive_on_owner(std::shared_ptr<channel_core> self, channel_wait &outer) {
  struct relayed final : awaiter<relayed>, channel_wait {
    relayed(channel_core &on, channel_wait &of) : channel_wait(on, of.wants, of.bytes), result(of) {}
    bool suspend(std::coroutine_handle<> caller, fiber *chain) {
      return core().receive_here(*this, caller, chain);
    }
    void await_resume() {
      result.rare().source = core().weak_from_this();
      result.taken = std::move(taken);
    }
    channel_wait &result;
  };
  auto const ended = co_await as_result(relayed(*self, outer));
  if (!ended) co_yield fail_with(ended.error());
  if (outer.bytes.is_host_memory() || !outer.taken || !outer.taken->buffer || outer.taken->bytes.empty())
    co_return;
  // It was copied to this host, and is for device memory.
  try {
    auto const into = outer.bytes.slice(0, outer.taken->bytes.size());
    co_await copy_by_device(loopback_for_device_memory(*self->pair_),
                            outer.taken->buffer.slice().slice(0, into.length()), qp::slices(&into, 1));
  } catch (error const &) {
    self->put_back(*std::exchange(outer.taken, std::nullopt));
    throw;
  }
}

void channel_core::put_back(delivery returned) {
  if (!returned.buffer) {
    returned.buffer = borrow(pair_->domain(), returned.bytes.size());
    auto const copy = returned.buffer.slice().bytes().first(returned.bytes.size());
    std::ranges::copy(std::exchange(returned.bytes, copy), copy.begin());
  }
  cq_.post([self = shared_from_this(), returned = std::move(returned)]() mutable {
    if (self->is_stopped_) return;
    auto &unread = self->unread_;
    self->taken_ -= self->keep_unread(std::move(returned), 0).rest.count();
    unread.splice(unread.begin(), unread, std::prev(unread.end()));
    self->run_soon();
  });
}

}  // namespace verbena::detail
