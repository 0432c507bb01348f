#include <verbena/cancellation.h>

#include "base/errors.h"
#include "loop/reactor.h"

namespace verbena::detail {

constinit fiber fiber::none;
constinit std::atomic<void (*)(void *, std::errc)> fiber::cancel_request = nullptr;

std::optional<error> cancellation(std::errc reason, char const *what) {
  if (reason == std::errc()) return std::nullopt;
  return failure(std::make_error_code(reason), "{} {}", what, cancellation_verb(reason));
}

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
