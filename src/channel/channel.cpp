#include <verbena/channel.h>

#include "channel/channel_core.h"

namespace verbena {

task<channel> channel::open(std::shared_ptr<qp> connection, channel_options options) {
  channel opened(std::make_shared<detail::channel_core>(std::move(connection), options));
  co_await opened.core_->greet();
  co_return opened;
}

channel::~channel() {
  if (core_) detail::channel_core::release(std::move(core_));
}

task<void> channel::close() { return detail::channel_core::close(core_); }

channel_options const &channel::limits() const { return core_->limits(); }
std::shared_ptr<qp> const &channel::qp_ptr() const { return core_->qp_ptr(); }

namespace detail {

void channel_wait::cancel(std::errc reason) {
  if (now != stage::ended) core->cancel_wait(*this, reason);
}

void channel_wait::abandon() noexcept {
  if (now != stage::ended) core->withdraw(*this);
  unlink();
  end_wait();
}

}  // namespace detail
}  // namespace verbena
