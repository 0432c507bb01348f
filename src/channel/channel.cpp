#include <verbena/channel.h>

#include "base/errors.h"
#include "base/impl_of.h"
#include "channel/channel_core.h"

namespace verbena {

task<channel> channel::open(std::shared_ptr<qp> connection, channel_options options) {
  auto &completions = detail::impl_of(detail::required(connection, "a channel's QP")).send_cq;
  channel opened(co_await detail::on_owner(completions, detail::channel_core::make(connection, options)));
  co_await opened.core_->greet();
  co_return opened;
}

channel::~channel() {
  if (core_) detail::channel_core::release(std::move(core_));
}

task<void> channel::close() { return detail::channel_core::close(core_); }

bool channel::try_enqueue_all(detail::pieces all) { return core_->try_enqueue(all); }

channel_options const &channel::limits() const { return core_->limits(); }
std::size_t channel::longest_copied() const { return core_->longest_copied(); }
std::shared_ptr<qp> const &channel::qp_ptr() const { return core_->qp_ptr(); }

namespace detail {

void channel_wait::cancel(std::errc reason) {
  if (now != stage::ended) core->cancel_wait(*this, reason);
}

std::optional<error> channel_wait::conclude_detour() {
  auto ended = *std::exchange(detour, std::nullopt);
  auto why = ended.take_failure();
  if (!why) ended.await_resume();
  return why;
}

std::weak_ptr<channel_core> channel_wait::weak_core() const { return core->weak_from_this(); }

bool channel_wait::put_back(std::weak_ptr<channel_core> const &into, pooled buffer,
                            std::span<std::byte const> copy) {
  auto const alive = into.lock();
  if (!alive) return false;
  try {
    alive->put_back(std::move(buffer), copy);
    return true;
  } catch (error const &) {
    return false;
  }
}

// A message that it was given and never saw goes to the next.
void channel_wait::abandon() noexcept {
  detour.reset();
  if (now != stage::idle) {
    if (now != stage::ended) core->forget(*this);
    unlink();
    end_wait();
  }
  auto const content = buffer ? buffer.slice() : bytes;
  if (has_message && content.is_host_memory())
    put_back(source, std::move(buffer), content.bytes().first(length));
}

}  // namespace detail
}  // namespace verbena
