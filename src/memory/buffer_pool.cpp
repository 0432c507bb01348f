#include <verbena/buffer_pool.h>

#include "base/errors.h"
#include "loop/reactor.h"
#include "memory/pd_impl.h"

namespace verbena {

buffer_pool::buffer_pool(std::shared_ptr<pd> const &domain, pool_options const &options)
    : store_(detail::buffer_store::open(detail::impl_of(detail::required(domain, "a pool's pd")).shared,
                                        options)) {}

buffer_pool::~buffer_pool() { store_->close(); }

pooled_buffer buffer_pool::try_take(std::size_t size) {
  auto *const at_hand = store_->take_quickly(size);
  return {detail::pooled(at_hand != nullptr ? at_hand : store_->try_take(size)), size};
}

std::size_t buffer_pool::registered_bytes() const { return store_->registered_bytes(); }

bool buffer_pool::taking::suspend(std::coroutine_handle<> caller, detail::fiber *chain) {
  auto *const at_hand = from_->take_quickly(size_);
  if (at_hand == nullptr) [[unlikely]]
    return from_->take_or_queue(*this, caller, chain);
  taken_ = detail::pooled(at_hand);
  return false;
}

void buffer_pool::taking::cancel(std::errc reason) {
  if (!from_->leave_queue(*this)) return;
  reason_ = reason;
  home()->schedule(*this);
}

void buffer_pool::taking::abandon() noexcept {
  if (!from_->leave_queue(*this)) home() != nullptr ? home()->withdraw(*this) : unlink();
  end_wait();
}

void buffer_pool::taking::throw_failure() const {
  if (failure_) std::rethrow_exception(failure_);
  throw error(cancellation());
}

error buffer_pool::taking::cancellation() const {
  return detail::failure(std::make_error_code(reason_), "a wait for {} bytes from a pool at its cap {}",
                         size_, detail::cancellation_verb(reason_));
}

}  // namespace verbena
