#include <verbena/error.h>
#include <verbena/scope.h>

#include "loop/reactor.h"

namespace verbena {
namespace {

bool is_library_error(std::exception_ptr const &failure) {
  try {
    std::rethrow_exception(failure);
  } catch (error const &) {
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

scope::~scope() {
  // Cancelling all first lets their flushes overlap.
  cancel();
  while (!empty()) static_cast<child &>(children_.back()).start.frame.destroy();
}

scope::child::~child() {
  start.unlink();
  membership::unlink();
  if (parent == nullptr || !parent->empty() || parent->joiner_ == nullptr) return;
  chain.home->schedule(*std::exchange(parent->joiner_, nullptr));
}

void scope::adopt(child &added) {
  added.start.frame = std::coroutine_handle<child>::from_promise(added);
  try {
    detail::run_soon(added.start);
  } catch (...) {
    added.start.frame.destroy();
    throw;
  }
  added.chain = {.home = detail::reactor::current(), .reason = reason_};
  added.fiber = &added.chain;
  added.parent = this;
  children_.push_back(added);
}

void scope::cancel() {
  errors_expected_ = true;
  cancel_children(std::errc::operation_canceled);
}

void scope::cancel_children(std::errc reason) {
  if (reason_ != std::errc()) return;
  reason_ = reason;
  if (empty()) return;
  // Inside another event loop, the caller may be between two steps.
  detail::reactor::entry const entered(*static_cast<child &>(children_.front()).chain.home);
  for (auto &each : children_) static_cast<child &>(each).chain.cancel(reason);
}

void scope::fail(std::exception_ptr const &failure) noexcept {
  if (!failure_ && !(errors_expected_ && is_library_error(failure))) failure_ = failure;
  cancel_children(std::errc::operation_canceled);
}

void scope::finish() {
  reason_ = {};
  errors_expected_ = false;
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

scope::joining::~joining() {
  if (!is_waiting()) return;
  if (scope_.joiner_ == this) scope_.joiner_ = nullptr;
  unlink();
  end_wait();
}

bool scope::joining::suspend(std::coroutine_handle<> caller, detail::fiber *chain) {
  if (scope_.empty()) return false;
  if (scope_.joiner_ != nullptr) throw std::logic_error("a scope was joined by two tasks at once");
  if (!begin_wait(caller, chain)) {
    cancel(chain->reason);
    begin_wait(caller, nullptr);
  }
  scope_.joiner_ = this;
  return true;
}

// Somebody may have spawned another task since the last one ended.
void scope::joining::run() {
  if (scope_.empty()) {
    waiter::run();
  } else {
    scope_.joiner_ = this;
  }
}

void scope::joining::await_resume() {
  end_wait();
  scope_.finish();
}

}  // namespace verbena
