// A handler's view of its call, and the bulk data that it moves.
#include <verbena/loop_thread.h>
#include <verbena/sleep.h>
#include <verbena/when_any.h>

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
    answers_.send(protocol::kind::probe, 0);
  }
  co_await wait_for_client(as_task(has_probed_.wait()));
}

// Not even a handler that cannot be cancelled waits for a client once the session is over.
task<void> session::wait_for_client(task<void> work) {
  auto const first = co_await when_any(over_.wait(), std::move(work));
  if (first.index == 0)
    throw error(errc::closed, "the call's connection has ended, or its server has stopped");
}

task<void> session::transfer(incoming_call &call, verb what, local_slice local, std::size_t offset) {
  auto *const home = connection().loop_ptr();
  if (loop::current() != home) co_return co_await run_on(*home, transfer(call, what, local, offset));
  bool const pushes = what == verb::write;
  auto const lent = !call.lent ? remote_mr() : pushes ? call.lent->into : call.lent->from;
  if (offset > lent.length() || local.length() > lent.length() - offset) {
    throw failure(errc::out_of_bounds, "cannot {} {} bytes at offset {}: the caller's `{}` has {}",
                  pushes ? "push" : "pull", local.length(), offset, pushes ? "into" : "from", lent.length());
  }
  if (local.length() == 0) co_return;
  bool const is_copied = (call.lent->flags & (pushes ? protocol::copies_into : protocol::copies_from)) != 0;
  if (is_copied && !local.is_host_memory())
    throw failure(errno_code(EOPNOTSUPP), "the caller's bulk data is copied, which device memory cannot be");
  auto const most = is_copied && pushes
                        ? messages_.longest_copied() - protocol::head_size - sizeof(std::uint64_t)
                        : longest_step;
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
      protocol::head const head(protocol::kind::pushed, call.id);
      std::array const where{htobe64(at)};
      auto const position = std::as_bytes(std::span(where));
      if (!messages_.try_enqueue(head.encoded(), position, step))
        co_await wait_for_client(as_task(messages_.enqueue(head.encoded(), position, step)));
    } else if (is_copied) {
      std::ranges::copy(std::span(call.lent->copied_from).subspan(at, step.length()), step.bytes().begin());
    } else {
      auto const end = [this](incoming_call *moved) {
        --moved->transfers;
        release_if_idle(*moved);
      };
      ++call.transfers;
      std::unique_ptr<incoming_call, decltype(end)> const under_way(&call, end);
      auto &through = connection();
      auto moving = step.lkey() != 0
                        ? (pushes ? through.write(lent.slice(at), step) : through.read(lent.slice(at), step))
                    : pushes ? through.write(lent.slice(at), step.addr(), step.length())
                             : through.read(lent.slice(at), step.addr(), step.length());
      co_await std::move(moving);
    }
    if (auto *const counts = call.count.into) counts->bulk_bytes += step.length();
  }
}

}  // namespace detail

namespace rpc {

using detail::piece_of;
using detail::verb;

static auto &state_of(call const &face) {
  return static_cast<detail::incoming_call &>(const_cast<call &>(face));
}

task<void> call::push(local_slice const &bytes, std::size_t offset) {
  return state_of(*this).server.transfer(state_of(*this), verb::write, bytes, offset);
}
task<void> call::pull(local_slice const &into, std::size_t offset) {
  return state_of(*this).server.transfer(state_of(*this), verb::read, into, offset);
}
task<void> call::push(std::span<std::byte const> bytes, std::size_t offset) {
  return push(piece_of(bytes), offset);
}
task<void> call::pull(std::span<std::byte> into, std::size_t offset) { return pull(piece_of(into), offset); }

std::size_t call::into_length() const {
  return state_of(*this).lent ? state_of(*this).lent->into.length() : 0;
}
std::size_t call::from_length() const {
  return state_of(*this).lent ? state_of(*this).lent->from.length() : 0;
}
bool call::is_cancelled() const {
  return state_of(*this).handler != nullptr && state_of(*this).handler->is_cancelled();
}
std::string call::peer_address() const { return state_of(*this).server.connection().peer_address(); }

}  // namespace rpc
}  // namespace verbena
