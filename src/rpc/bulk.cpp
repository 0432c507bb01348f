// A handler's view of its call, and the bulk data that it moves.
#include "channel/channel_core.h"
#include "rpc/session.h"

namespace verbena::detail {

// This loop may have been held up for longer than the client's grace, and a transfer with a dead key would
// fail the connection. So a cancellation must be heard first. If one may be waiting for credit, or the reader
// is kept busy, a probe's answer comes behind it. No call starts meanwhile, so that the answer is soon fresh.
task<void> session::catch_up() {
  auto &core = impl_of(wire_.messages);
  auto const has_heard_all = [&] { return !probed_at_ && core.is_caught_up() && !core.has_peer_waited; };
  for (int turns = 0; turns < 4; ++turns) {
    if (has_heard_all()) co_return;
    co_await yield();
  }
  co_await gate_.acquire();
  semaphore::permit const held(gate_);
  is_catching_up_ = true;
  scope_exit const caught_up([this] { is_catching_up_ = false; });
  for (bool is_fresh = false; !is_fresh && !has_heard_all();) {
    if (!probed_at_) {
      probed_at_ = clock::now();
      core.has_peer_waited = false;
      has_probed_.reset();
      wire_.send({protocol::kind::probe});
    }
    auto const stale_at = *probed_at_ + qp_options().grace / 10;
    // Not even a handler that cannot be cancelled waits for a client once the session is over.
    auto const first = co_await when_any(over_.wait(), has_probed_.wait());
    if (first.index == 0)
      throw error(errc::closed, "the call's connection has ended, or its server has stopped");
    is_fresh = clock::now() < stale_at;
  }
}

task<void> session::transfer(incoming_call &call, verb what, remote_mr lent, local_slice local,
                             std::size_t offset) {
  auto &through = connection();
  if (loop::current() != through.loop_ptr())
    co_return co_await run_on(*through.loop_ptr(), transfer(call, what, lent, local, offset));
  bool const pushes = what == verb::write;
  if (offset > lent.length() || local.length() > lent.length() - offset) {
    throw failure(errc::out_of_bounds, "cannot {} {} bytes at offset {}: the caller's `{}` has {}",
                  pushes ? "push" : "pull", local.length(), offset, pushes ? "into" : "from", lent.length());
  }
  for (lent = lent.slice(offset); local.length() != 0;) {
    auto const step = local.slice(0, std::min(longest_step, local.length()));
    co_await postable_.acquire(step.length());
    semaphore::permit const posted(postable_, step.length());
    co_await catch_up();
    throw_if(cancellation(call.cancelled, "the call"));
    ++call.transfers;
    scope_exit const under_way([&] {
      --call.transfers;
      release_if_idle(call);
    });
    auto moving = step.lkey() != 0 ? (pushes ? through.write(lent, step) : through.read(lent, step))
                  : pushes         ? through.write(lent, step.addr(), step.length())
                                   : through.read(lent, step.addr(), step.length());
    throw_if(co_await flushed(through, moving));
    if (call.count.into != nullptr) tally::add(call.count.into->bulk_bytes, step.length());
    lent = lent.slice(step.length());
    local = local.slice(step.length());
  }
}

}  // namespace verbena::detail

namespace verbena::rpc {

task<void> call::push(local_slice const &bytes, std::size_t offset) {
  return server_.transfer(static_cast<detail::incoming_call &>(*this), detail::verb::write, lent_[0], bytes,
                          offset);
}
task<void> call::pull(local_slice const &into, std::size_t offset) {
  return server_.transfer(static_cast<detail::incoming_call &>(*this), detail::verb::read, lent_[1], into,
                          offset);
}
bool call::is_cancelled() const {
  auto const *const handler = static_cast<detail::incoming_call const &>(*this).handler;
  return handler != nullptr && handler->is_cancelled();
}
std::string call::peer_address() const { return server_.connection().peer_address(); }

}  // namespace verbena::rpc
