#include <verbena/event.h>

#include "loop/wait_queue.h"

namespace verbena {

struct event::state final : detail::wait_queue {
  // All are woken at once, so none waits for another to go on.
  void resume(detail::list<detail::waiter> &homeless) override {
    while (!homeless.empty()) homeless.pop_front().run();
  }

  bool is_set = false;
};

event::event() : state_(std::make_shared<state>()) {}

void event::set() {
  state::lock held(state_->mutex);
  state_->is_set = true;
  state_->serve(std::move(held));
}

void event::reset() {
  std::scoped_lock const lock(state_->mutex);
  state_->is_set = false;
}

bool event::is_set() const {
  std::scoped_lock const lock(state_->mutex);
  return state_->is_set;
}

bool event::waiting::try_take() { return state_->is_set; }

bool event::waiting::suspend(std::coroutine_handle<> caller, detail::fiber *chain) {
  return take_or_wait(*state_, caller, chain);
}

std::optional<error> event::waiting::take_failure() {
  end_wait();
  return detail::cancellation(reason_, "a wait");
}

}  // namespace verbena
