#include <verbena/buffer_pool.h>

#include "base/errors.h"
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
  taken_ = detail::pooled(from_->take_quickly(size_));
  if (taken_) [[likely]]
    return false;
  auto const kept = from_->shared_from_this();  // Another thread may resume the caller before we unlock.
  auto const held = from_->lock_in_this_process();
  from_->check_size(size_);
  return take_or_wait(*from_, caller, chain);
}

bool buffer_pool::taking::try_take() {
  try {
    taken_ = detail::pooled(from_->take_in_turn(size_));
  } catch (...) {
    failure_ = std::current_exception();
  }
  return taken_ || failure_;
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
