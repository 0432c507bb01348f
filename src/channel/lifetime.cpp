#include <verbena/callback.h>
#include <verbena/sleep.h>

#include "channel/channel_core.h"
#include "queue/srq_impl.h"

namespace verbena::detail {
namespace {

channel_options fit(channel_options options, qp::impl const &pair) {
  if (!wire::is_in_range(options)) {
    throw failure(errno_code(EINVAL),
                  "a channel cannot have a window of {} and small messages of {} bytes: the ranges are 1 to "
                  "{} and {} to {}",
                  options.window, options.small, wire::most_window, wire::least_small, wire::most_small);
  }
  if (&pair.recv_cq != &pair.send_cq)
    throw failure(errno_code(EINVAL), "a channel needs a QP with one CQ for both sides");
  options.small = std::min<std::size_t>(options.small, impl_of(*pair.domain()).port.at_opening.max_msg_sz);
  if (auto const *const shared = pair.shared()) {
    if (shared->message_size() < wire::least_small) {
      throw failure(errno_code(EINVAL), "a channel needs an SRQ with a message_size of {} at least, not {}",
                    wire::least_small, shared->message_size());
    }
    options.small = std::min(options.small, shared->message_size());
    return options;
  }
  auto const depth = pair.capacities().max_recv_wr;
  if (depth < 2)
    throw failure(errno_code(EINVAL), "a channel needs a QP with a recv_depth of 2 at least, not {}", depth);
  options.window = std::min(options.window, depth / 2);
  return options;
}

}  // namespace

bool channel_core::news::suspend(std::coroutine_handle<> caller, fiber *chain) {
  if (!admit(*this, "opening or closing a channel", *chain)) return false;
  wait_in(caller, chain);
  enqueue(*this, among_, stage::watching);
  return true;
}

channel_core::channel_core(std::shared_ptr<qp> connection, channel_options const &options)
    : channel_head(impl_of(*connection).send_cq.owner),
      qp_(std::move(connection)),
      pair_(impl_access::pointer_of(*qp_)),
      cq_(pair_->send_cq),
      limits_(fit(options, *pair_)),
      longest_short_(std::min<std::size_t>(sizeof(next_frame::copy), qp_->capacities().max_inline_data)) {
  bool const has_own_queue = pair_->shared() == nullptr;
  if (pair_->sends.is_stream ||
      (has_own_queue && (pair_->is_buffered || (!pair_->has_failed() && !pair_->receives.is_idle())))) {
    throw failure(errno_code(EINVAL),
                  "a channel needs a QP that has no receives posted and has not used receive()");
  }
  std::uint32_t receives = 0;
  if (!pair_->has_failed()) {
    // A credit must never promise a receive that has to wait for room in the CQ.
    if (has_own_queue) {
      auto const wanted = wire::receives_for(limits_.window);
      receives = std::min(wanted, pair_->receives.reserve(wanted + 1));
      limits_.window = std::min(limits_.window, receives / 2);
    }
    free_slots_ = slots_ = std::min(limits_.window + 1, pair_->sends.reserve(limits_.window + 1));
  }
  own_limits_ = limits_;
  pair_->sends.is_stream = true;
  if (has_own_queue) {
    // A device is quicker with a key that it has just used.
    impl_of(*pair_->domain()).pool.grow_at_once_for(receives + limits_.window, limits_.small);
    pair_->ring = std::make_unique<qp_ring>(*pair_, limits_.small, receives);
  }
}

channel_core::~channel_core() {
  unlink();
  if (idle_ != nullptr) idle_->lane.destroy();
}

task<void> channel_core::begin_receiving() {
  receive_frames(shared_from_this());
  co_return qp_->flush();
}

task<void> channel_core::exchange_hellos() {
  auto const hello = wire::encode_hello(own_limits_);
  if (can_post()) post_control(wire::kind::hello, hello);
  while (!is_greeted_ && !failure_) co_await news(*this, watchers_);
  if (!is_greeted_) throw explain("opening a channel");
}

task<void> channel_core::greet() {
  co_await on_owner(cq_, begin_receiving());
  // A peer on this loop gets to post its receives first. And a QP that is still connecting becomes live.
  co_await yield();
  while (!pair_->can_send() && !pair_->has_failed()) co_await sleep_for(std::chrono::microseconds(200));
  co_await on_owner(cq_, exchange_hellos());
}

task<void> channel_core::say_end() {
  is_closing_ = true;
  takes_sends_ = false;
  run_soon();
  std::optional<error> trouble;
  // Sends end in order, so the end frame tells when the fate of every message is known.
  while ((has_sent_end_ ? !has_end_arrived_ : !failure_) && !has_peer_ended_ && !trouble) {
    auto const heard = co_await as_result(news(*this, watchers_));
    if (!heard) trouble = heard.error();
  }
  // A peer that leaves as soon as it has the end may not have acknowledged it.
  bool const has_left_with_all = has_sent_end_ && !has_lost_message_ && pair_->has_failed() &&
                                 pair_->failure()->code() == errc::peer_closed;
  if (auto const lost = sent_ - taken_by_peer_; !trouble && has_peer_ended_ && lost != 0) {
    trouble = {
        errc::peer_closed,
        fmt::format(
            "closing a channel failed: the peer had closed it without taking the last {} of our messages",
            lost),
        error::effect::possible};
  } else if (!trouble && has_end_arrived_ != true && !has_peer_ended_ && !has_left_with_all) {
    if (!failure_) note_end_of_qp();
    trouble = explain("closing a channel", error::effect::possible);
  }
  if (is_peer_closing_) refuse_senders();
  stop();
  if (trouble) co_yield fail_with(*trouble);
}

task<void> channel_core::close(std::shared_ptr<channel_core> closed) {
  auto const said = co_await as_result(on_owner(closed->cq_, closed->say_end()));
  co_await qp::impl::close_and_wait(closed->pair_);
  if (!said) co_yield fail_with(said.error());
}

void channel_core::release(std::shared_ptr<channel_core> dropped) {
  if (dropped->pair_->mark.is_inherited()) return leave_alone(std::move(dropped));
  // The device may touch the channel's buffers until the QP is gone.
  auto const outlive = [](std::shared_ptr<channel_core> core) -> detached {
    co_await core->pair_->closed.wait();
    core->cq_.post([core] {
      core->is_retired_ = true;
      core->unlink();
    });
  };
  dropped->cq_.post([dropped] { dropped->stop(); });
  outlive(dropped);
  dropped->pair_->close();
}

void channel_core::run() {
  post_open_frame();
  serve_receivers();
  serve_senders();
  post_withdrawals();
  read_ahead();
  return_credit();
  end_if_closing();
  wake_all(watchers_);
}

void channel_core::wake(channel_wait &ended, error const &why) {
  ended.rare().failure = why;
  wake(ended);
}

void channel_core::cancel_wait(channel_wait &cancelled, std::errc reason) {
  if (read_ && read_->receiver == &cancelled) {
    read_->receiver_cancelled = reason;
    return;
  }
  auto const code = std::make_error_code(reason);
  auto const *const how = cancellation_verb(reason);
  wake(cancelled,
       cancelled.now == stage::sending ? failure(code, "a send {} while its channel's window was full", how)
       : cancelled.now == stage::receiving ? failure(code, "a recv on a channel {}", how)
                                           : failure(code, "opening or closing a channel {}", how));
  run_soon();
}

void channel_core::forget(channel_wait &dropped) {
  if (pair_->mark.is_inherited()) return;
  cq_.call([&] {
    dropped.unlink();
    run_soon();
    if (!read_ || read_->receiver != &dropped) return;
    read_->reading.frame.destroy();  // This waits for the device.
    auto const withdrawn = read_->is_withdrawn ? std::optional(read_->of->number) : std::nullopt;
    read_.reset();
    if (withdrawn) accept_withdrawal(*withdrawn);  // Otherwise the next receiver reads it again.
  });
}

void channel_core::fail(error const &cause) {
  if (failure_) return;
  failure_ = cause;
  takes_sends_ = false;
  if (!pair_->has_failed()) pair_->fail(cause);
  run_soon();
}

// The channel fails only now, since messages may have arrived before the QP did. Over RDMA CM, only our own
// mark of the end tells a peer that closed from one that was killed.
void channel_core::note_end_of_qp() {
  auto const cause = *pair_->failure();
  fail(cause.code() != errc::peer_closed
           ? cause
           : failure(
                 errc::peer_lost,
                 "the peer went away without closing the channel: it was killed, it dropped the channel, or "
                 "its end failed"));
}

void channel_core::stop() {
  if (std::exchange(is_stopped_, true)) return;
  failure_ = failure(errc::closed, "the channel was closed at this end");
  takes_sends_ = false;
  unread_.remove_if([&](arrival const &each) { return !read_ || &each != &*read_->of; });
  run();
}

error channel_core::explain(char const *what, error::effect so_far) const {
  bool const has_peer_left = has_peer_ended_ || (is_peer_closing_ && has_sent_end_);
  if (!failure_ || (has_peer_left && !is_stopped_)) {
    return {
        has_peer_left ? errc::peer_closed : errc::closed,
        fmt::format("{} failed: {} has closed the channel", what, has_peer_left ? "the peer" : "this end"),
        so_far};
  }
  // The receives can be flushed before the completion that says why.
  auto const cause = failure_->code() == completion_code(IBV_WC_WR_FLUSH_ERR) ? *pair_->failure() : *failure_;
  return {cause.code(), fmt::format("{} failed: {}", what, cause.what()), so_far, cause.cause()};
}

}  // namespace verbena::detail
