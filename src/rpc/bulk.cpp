// A handler's view of its call, and the bulk data that it moves.
#include <verbena/loop_thread.h>
#include <verbena/sleep.h>

#include "base/errors.h"
#include "base/impl_of.h"
#include "channel/channel_core.h"
#include "rpc/session.h"

namespace verbena {
namespace detail {

// This loop may have been held up for longer than the client's grace, and a transfer with a dead key would
// fail the connection. So a cancellation must be heard first. If one may be waiting for credit, or the reader
// is kept busy, a probe's answer comes behind it.
task<void> session::catch_up() {
  auto &core = impl_of(messages_);
  for (int turns = 0; turns < 4 && !is_probing_; ++turns) {
    if (core.is_caught_up() && core.times_full() == times_full_) co_return;
    co_await yield();
  }
  if (!std::exchange(is_probing_, true)) {
    times_full_ = core.times_full();
    has_probed_.reset();
    send(protocol::kind::probe, 0, 0, {});
  }
  co_await has_probed_.wait();
}

task<void> session::transfer(call_state &call, verb what, local_slice local, std::size_t offset) {
  auto *const home = connection().loop_ptr();
  if (loop::current() != home) co_return co_await run_on(*home, transfer(call, what, local, offset));
  auto const &request = call.request;
  bool const pushes = what == verb::write;
  auto const &lent = pushes ? request.into : request.from;
  if (offset > lent.length() || local.length() > lent.length() - offset) {
    throw failure(errc::out_of_bounds, "cannot {} {} bytes at offset {}: the caller's `{}` has {}",
                  pushes ? "push" : "pull", local.length(), offset, pushes ? "into" : "from", lent.length());
  }
  bool const is_copied = (request.detail & (pushes ? protocol::copies_into : protocol::copies_from)) != 0;
  if (is_copied && local.length() != 0 && !local.is_host_memory())
    throw failure(errno_code(EOPNOTSUPP), "the caller's bulk data is copied, which device memory cannot be");
  auto const most =
      is_copied && pushes ? messages_.longest_copied() - 2 * protocol::head::shortest : longest_step;
  for (std::size_t done = 0; done != local.length();) {
    auto const step = local.slice(done, std::min(most, local.length() - done));
    std::optional<semaphore::permit> posted;
    if (!is_copied) {
      co_await postable_.acquire(step.length());
      posted.emplace(postable_, step.length());
      co_await catch_up();
    }
    throw_if(cancellation(call.cancelled, "the call"));
    auto const at = offset + std::exchange(done, done + step.length());
    if (is_copied && pushes) {
      protocol::head head(protocol::kind::pushed, request.id);
      head.add(std::uint64_t{at});
      co_await messages_.enqueue(head.encoded(), step);
    } else if (is_copied) {
      std::ranges::copy(request.copied_from.subspan(at, step.length()), step.bytes().begin());
    } else {
      auto const end = [this](call_state *moved) {
        --moved->transfers;
        release_if_idle(*moved);
      };
      ++call.transfers;
      std::unique_ptr<call_state, decltype(end)> const under_way(&call, end);
      auto &through = connection();
      auto moving = step.lkey() != 0
                        ? (pushes ? through.write(lent.slice(at), step) : through.read(lent.slice(at), step))
                    : pushes ? through.write(lent.slice(at), step.addr(), step.length())
                             : through.read(lent.slice(at), step.addr(), step.length());
      co_await std::move(moving);
    }
    call.counted.counts.bulk_bytes += step.length();
  }
}

}  // namespace detail

namespace rpc {

using detail::piece_of;
using detail::verb;

void call::reply(std::span<std::byte const> bytes) { state_.server.reply(state_, bytes); }

task<void> call::push(local_slice const &bytes, std::size_t offset) {
  return state_.server.transfer(state_, verb::write, bytes, offset);
}
task<void> call::pull(local_slice const &into, std::size_t offset) {
  return state_.server.transfer(state_, verb::read, into, offset);
}
task<void> call::push(std::span<std::byte const> bytes, std::size_t offset) {
  return push(piece_of(bytes), offset);
}
task<void> call::pull(std::span<std::byte> into, std::size_t offset) { return pull(piece_of(into), offset); }

std::size_t call::into_length() const { return state_.request.into.length(); }
std::size_t call::from_length() const { return state_.request.from.length(); }
bool call::is_cancelled() const { return state_.handler != nullptr && state_.handler->is_cancelled(); }
std::string call::peer_address() const { return state_.server.connection().peer_address(); }

}  // namespace rpc
}  // namespace verbena
