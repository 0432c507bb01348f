#include <verbena/callback.h>
#include <verbena/sleep.h>

#include "base/errors.h"
#include "channel/channel_core.h"
#include "memory/domain.h"

namespace verbena::detail {
namespace {

channel_options fit(channel_options options, queue_pair const &pair) {
  if (!wire::is_in_range(options)) {
    throw failure(errno_code(EINVAL),
                  "a channel cannot have a window of {} and small messages of {} bytes: the ranges are 1 to "
                  "{} and {} to {}",
                  options.window, options.small, wire::most_window, wire::least_small, wire::most_small);
  }
  auto const &family = pair.family();
  if (family.shared || family.recv_cq != family.send_cq)
    throw failure(errno_code(EINVAL), "a channel needs a QP with one CQ for both sides, and without an SRQ");
  auto const depth = pair.capacities().max_recv_wr;
  if (depth < 2)
    throw failure(errno_code(EINVAL), "a channel needs a QP with a recv_depth of 2 at least, not {}", depth);
  options.window = std::min(options.window, depth / 2);
  options.small = std::min<std::size_t>(options.small, inside::of(*pair.domain()).port.at_opening.max_msg_sz);
  return options;
}

std::shared_ptr<queue_pair> const &pair_of(std::shared_ptr<qp> const &connection) {
  return inside::pointer_of(required(connection, "a channel's QP"));
}

// The device may touch the channel's buffers until the QP is gone.
detached outlive(std::shared_ptr<channel_core> core, event &destroyed) {
  co_await destroyed.wait();
  core->retire();
}

}  // namespace

// Ends after the channel's next run().
class [[nodiscard]] channel_core::news final : public awaiter<news>, channel_wait {
 public:
  explicit news(channel_core &of) : channel_wait(of, {}, memory::library) {}

  bool suspend(std::coroutine_handle<> caller, fiber *chain) {
    core->admit("opening or closing a channel", chain);
    wait_in(caller, chain);
    enqueue(*this, core->watchers_, stage::watching);
    return true;
  }
  void await_resume() { conclude(); }
};

channel_core::channel_core(std::shared_ptr<qp> connection, channel_options const &options)
    : qp_(std::move(connection)),
      pair_(pair_of(qp_)),
      cq_(pair_->sends.completions()),
      limits_(fit(options, *pair_)) {
  admit("opening a channel", nullptr);
  if (pair_->receives.is_buffered() || (!pair_->has_failed() && !pair_->receives.is_idle()))
    throw failure(errno_code(EINVAL),
                  "a channel needs a QP that has no receives posted and has not used receive()");
  // No more than the QP can post, so that a send which has ended is not still waiting for a slot.
  auto const envelopes = std::min(limits_.window + 1, pair_->capacities().max_send_wr);
  // A device is quicker with a key that it has just used.
  inside::of(*pair_->domain()).pool.grow_at_once_for(2 * limits_.window + envelopes, limits_.small);
  for (auto count = 2 * limits_.window; count != 0; --count) spent_.push_back(letters_.emplace_back(*this));
  for (auto count = envelopes; count != 0; --count) {
    auto &added = envelopes_.emplace_back(*this);
    added.buffer = borrow(pair_->domain(), limits_.small);
    spare_.push_back(added);
  }
}

task<void> channel_core::greet() {
  auto const hello = wire::encode_hello(limits_);
  restock();
  if (!pair_->has_failed() && letters_.back().now != operation::stage::posted) {
    throw failure(
        errno_code(cq_.room.obstacle()),
        "a CQ on {} cannot grow to hold a channel's {} receives: lower channel_options::window, or give "
        "the QP a CQ of its own",
        cq_.device_ptr()->name(), letters_.size());
  }
  // A peer on this loop gets to post its receives first. And a QP that is still connecting becomes live.
  co_await yield();
  while (!pair_->can_send() && !pair_->has_failed()) co_await sleep_for(std::chrono::microseconds(200));
  if (can_post()) post_now(wire::kind::hello, std::as_bytes(std::span(hello)));
  while (!is_greeted_ && !failure_) co_await news(*this);
  if (!is_greeted_) throw explain("opening a channel");
}

task<void> channel_core::close(std::shared_ptr<channel_core> closed) {
  auto &self = *closed;
  self.admit("closing a channel", nullptr);
  self.is_closing_ = true;
  self.takes_sends_ = false;
  self.run_soon();
  std::optional<error> trouble;
  try {
    while (!self.has_delivered_end_ && !self.has_peer_ended_ && !self.failure_) co_await news(self);
  } catch (error const &cancellation) {
    trouble = cancellation;
  }
  auto const failed = self.failure_
                          ? std::optional(self.explain("closing a channel", error::effect::possible))
                          : std::nullopt;
  self.stop();
  co_await queue_pair::close_and_wait(self.pair_);
  if (trouble) throw error(*trouble);
  // A peer that leaves as soon as it has the end may not have acknowledged it.
  if (self.has_sent_end_ && !self.has_lost_message_ && self.pair_->failure()->code() == errc::peer_closed)
    co_return;
  if (!self.has_delivered_end_ && !self.has_peer_ended_) throw error(*failed);
}

void channel_core::release(std::shared_ptr<channel_core> dropped) {
  if (dropped->pair_->is_inherited()) return leave_alone(std::move(dropped));
  std::shared_ptr<qp> connection;
  dropped->cq_.call([&] {
    dropped->stop();
    connection = std::move(dropped->qp_);
    outlive(dropped, dropped->pair_->destroyed);
  });
  dropped->pair_->close();
}

void channel_core::run() {
  serve_receivers();
  restock();
  serve_senders();
  end_if_closing();
  return_credit();
  while (!watchers_.empty()) wake(watchers_.front());
}

void channel_core::admit(char const *what, fiber const *chain) {
  if (!cq_.is_owned_here()) {
    pair_->drive_here();
    if (!cq_.is_owned_here())
      throw failure(errno_code(EPERM),
                    "{} needs the loop that drives its QP's CQ: spawn the task on that loop", what);
    run_soon();
  }
  if (chain != nullptr) throw_if(cancellation(chain->reason, what));
}

void channel_core::wake(channel_wait &ended, error const &why) {
  ended.failure = std::make_exception_ptr(why);
  wake(ended);
}

void channel_core::cancel_wait(channel_wait &cancelled, std::errc reason) {
  if (fetch_ && fetch_->receiver == &cancelled) return;
  auto const code = std::make_error_code(reason);
  auto const *const how = cancellation_verb(reason);
  if (cancelled.now == stage::offered) {
    error const why(
        code,
        fmt::format("a send of {} bytes {} after it was offered to the peer, which fails its channel",
                    cancelled.bytes.length(), how),
        error::effect::possible);
    wake(cancelled, why);
    // Not with that code, or other callers would take it for their own deadline, and try again.
    return fail({errc::closed, why.what(), error::effect::none, code});
  }
  wake(cancelled,
       cancelled.now == stage::sending ? failure(code, "a send {} while its channel's window was full", how)
       : cancelled.now == stage::receiving ? failure(code, "a recv on a channel {}", how)
                                           : failure(code, "opening or closing a channel {}", how));
  run_soon();
}

void channel_core::withdraw(channel_wait &dropped) {
  cq_.call([&] {
    dropped.unlink();
    if (dropped.now == stage::offered)
      fail(failure(errc::closed, "a send was destroyed after it was offered to the peer"));
    run_soon();
  });
  if (!fetch_ || fetch_->receiver != &dropped) return;
  if (fetch_->now != operation::stage::ended) pair_->sends.reclaim(*fetch_);
  fetch_.reset();
}

void channel_core::fail(error const &cause) {
  if (failure_) return;
  failure_ = cause;
  takes_sends_ = false;
  if (!pair_->has_failed()) pair_->fail(cause);
  run_soon();
}

// The channel fails when its receives are flushed, since messages may have arrived before that.
void channel_core::note_failed_request(operation &failed) {
  if (!pair_->has_failed()) pair_->fail(*failed.more().failure);
}

void channel_core::stop() {
  if (std::exchange(is_stopped_, true)) return;
  failure_ = failure(errc::closed, "the channel was closed at this end");
  takes_sends_ = false;
  for (auto &each : letters_) each.give_room_back();
  spent_.take_all(unread_);
  run();
}

error channel_core::explain(char const *what, error::effect so_far) const {
  if (!failure_ || (has_peer_ended_ && !is_stopped_)) {
    return {
        has_peer_ended_ ? errc::peer_closed : errc::closed,
        fmt::format("{} failed: {} has closed the channel", what, has_peer_ended_ ? "the peer" : "this end"),
        so_far};
  }
  // The receives can be flushed before the completion that says why.
  auto const cause = failure_->code() == completion_code(IBV_WC_WR_FLUSH_ERR) ? *pair_->failure() : *failure_;
  return {cause.code(), fmt::format("{} failed: {}", what, cause.what()), so_far, cause.cause()};
}

}  // namespace verbena::detail
