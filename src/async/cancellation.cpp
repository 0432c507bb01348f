#include <verbena/cancellation.h>

#include "async/reactor.h"

namespace verbena::detail {

bool stop_relay::connect() {
  loop_ = &reactor::required();
  if (token_.stop_requested()) return true;
  callback_.emplace(token_, forward{this});
  return false;
}

void stop_relay::forward::operator()() const { relay->loop_->post(*relay); }

void stop_relay::disconnect() {
  if (!callback_) return;
  callback_.reset();  // Waits for a call that is under way.
  loop_->withdraw(*this);
}

}  // namespace verbena::detail
