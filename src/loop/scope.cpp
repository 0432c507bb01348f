#include <verbena/detail/combination.h>
#include <verbena/scope.h>

#include "base/errors.h"
#include "loop/reactor.h"

namespace verbena {

scope::~scope() {
  // Cancelling all first lets their flushes overlap.
  cancel();
  if (empty()) return;
  auto *const loop = static_cast<child &>(children_.front()).chain.home;
  loop->dying_scopes.push_back(this);
  destroy_children();
  loop->dying_scopes.pop_back();
}

void scope::destroy_children() {
  while (!empty()) {
    auto &last = static_cast<child &>(children_.back());
    last.membership::unlink();
    last.start.frame.destroy();
  }
}

scope::child::~child() {
  start.unlink();
  membership::unlink();
  if (parent == nullptr || !parent->empty() || parent->joiner_ == nullptr) return;
  chain.home->schedule(*std::exchange(parent->joiner_, nullptr));
}

void scope::adopt(child &added, bool starts_now) {
  added.start.frame = std::coroutine_handle<child>::from_promise(added);
  try {
    detail::run_soon(added.start);
  } catch (...) {
    added.start.frame.destroy();
    throw;
  }
  added.chain.open(detail::reactor::current(), reason_);
  added.fiber = &added.chain;
  added.parent = this;
  children_.push_back(added);
  if (!starts_now) return;
  // Queueing it has shown the loop to be busy, so its operations wait to be chained with its siblings'.
  added.start.unlink();
  added.start.run();
}

void scope::cancel() {
  errors_expected_ = true;
  cancel_children(std::errc::operation_canceled);
}

void scope::cancel_children(std::errc reason) {
  if (reason_ != std::errc()) return;
  reason_ = reason;
  was_cancelled_first_ = !first_ && !thrown_;
  if (empty()) return;
  // Inside another event loop, the caller may be between two steps.
  auto &loop = *static_cast<child &>(children_.front()).chain.home;
  detail::reactor::entry const entered(loop);
  for (auto &each : children_) static_cast<child &>(each).chain.cancel(reason);
  loop.wake_if_asleep();
}

void scope::fail(error const *failure, std::exception_ptr const &thrown) noexcept {
  if (!first_ && !thrown_ && (failure == nullptr || !errors_expected_)) {
    thrown_ = thrown;
    if (failure != nullptr) first_ = *failure;
    if (on_failure_) on_failure_(thrown);
  } else if (failure != nullptr && failure->may_have_taken_effect()) {
    last_with_effect_ = *failure;
  }
  cancel_children(std::errc::operation_canceled);
}

void scope::fail_with_current_exception() noexcept {
  try {
    throw;
  } catch (error const &failure) {
    fail(&failure, std::current_exception());
  } catch (...) {
    fail(nullptr, std::current_exception());
  }
}

std::optional<error> scope::verdict(std::size_t succeeded, bool speaks_for_all) {
  reason_ = {};
  returned_ = 0;
  bool const was_cancelled = std::exchange(was_cancelled_first_, false);
  errors_expected_ = false;
  auto const thrown = std::exchange(thrown_, nullptr);
  auto first = std::exchange(first_, std::nullopt);
  auto const harmful = std::exchange(last_with_effect_, std::nullopt);
  if (!first || !speaks_for_all || (succeeded == 0 && !harmful)) {
    if (thrown) std::rethrow_exception(thrown);
    return first;
  }
  // A part cannot tell whether the others have harmed its connection.
  auto const account = [](error const &part) {
    std::string text = part.what();
    return text.substr(0, text.rfind(detail::unharmed));
  };
  auto text = account(harmful && was_cancelled && !first->may_have_taken_effect() ? *harmful : *first);
  if (harmful && text != account(*harmful))
    text += fmt::format("; and in another part, {}", account(*harmful));
  if (succeeded != 0) text = fmt::format("{} of the parts took effect; in another, {}", succeeded, text);
  return error(first->code(), text, error::effect::possible, first->cause());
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

std::optional<error> scope::joining::take_failure() {
  end_wait();
  return reports_ ? scope_.verdict(scope_.returned_, scope_.was_cancelled_first_) : std::nullopt;
}

detail::combination::combination(until ending, fiber const *caller) : ending_(ending) {
  if (caller != nullptr && caller->is_cancelled()) parts_.cancel_children(caller->reason);
}

// A winner's value comes out though a deadline has failed the others.
bool detail::combination::has_failed() const { return parts_.first_ ? !winner_ : parts_.thrown_ != nullptr; }

void detail::combination::note_success(std::size_t index) {
  if (ending_ != until::one_has_ended || winner_) return;
  if ((parts_.first_ || parts_.thrown_) && !parts_.was_cancelled_first_) return;
  winner_ = index;
  parts_.cancel();
}

}  // namespace verbena
