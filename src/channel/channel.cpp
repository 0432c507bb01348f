#include <verbena/channel.h>

#include "base/errors.h"
#include "base/impl_of.h"
#include "channel/channel_core.h"

namespace verbena {

task<channel> channel::open(std::shared_ptr<qp> connection, channel_options options) {
  auto &completions = detail::impl_of(detail::required(connection, "a channel's QP")).send_cq;
  // From here on the QP refers to the core, so only a channel's destructor may let go of that.
  auto const make = [&]() -> task<channel> {
    co_return channel(std::make_shared<detail::channel_core>(connection, options));
  };
  auto opened = co_await detail::on_owner(completions, make());
  co_await opened.impl_->greet();
  co_return opened;
}

channel::channel(std::shared_ptr<detail::channel_core> core) : impl_(std::move(core)), head_(impl_.get()) {}

channel::~channel() {
  if (impl_) detail::channel_core::release(std::move(impl_));
}

task<void> channel::close() { return detail::channel_core::close(impl_); }

bool channel::try_new_frame(detail::pieces all) { return impl_->try_enqueue(all); }

void channel::flush() { impl_->flush(); }

channel_options const &channel::limits() const { return impl_->limits(); }
std::size_t channel::longest_copied() const { return impl_->longest_copied(); }
std::shared_ptr<qp> const &channel::qp_ptr() const { return impl_->qp_ptr(); }

namespace detail {

channel_wait::rare_state::rare_state() noexcept = default;
channel_wait::rare_state::~rare_state() = default;

// A packed send is about to succeed.
void channel_wait::cancel(std::errc reason) {
  if (now > stage::ended) core().cancel_wait(*this, reason);
}

std::optional<error> channel_wait::conclude_slowly() {
  if (std::exchange(now, stage::idle) != stage::detoured) return std::move(rare().failure);
  auto ended = *std::exchange(rare().detour, std::nullopt);
  auto why = ended.take_failure();
  if (!why) ended.await_resume();
  return why;
}

void channel_wait::conclude_or_throw() { throw_if(conclude_slowly()); }

std::weak_ptr<channel_core> channel_wait::weak_core() const { return core().weak_from_this(); }

bool channel_wait::put_back(std::weak_ptr<channel_core> const &into, delivery returned) try {
  auto const alive = into.lock();
  if (alive) alive->put_back(std::move(returned));
  return alive != nullptr;
} catch (error const &) {
  return false;
}

// A message that it was given and never saw goes to the next.
void channel_wait::abandon() noexcept {
  rare().detour.reset();
  if (now > stage::ended) core().forget(*this);
  unlink();
  end_wait();
  if (taken && is_host_memory(taken->bytes.data())) put_back(rare().source, std::move(*taken));
}

}  // namespace detail
}  // namespace verbena
