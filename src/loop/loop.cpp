#include <verbena/loop.h>

#include "loop/reactor.h"

namespace verbena {

using detail::make_job;
using detail::reactor;

loop::loop(loop_options options) : impl_(std::make_unique<reactor>(*this, options)) {}

loop::~loop() {
  if (impl_->is_inherited()) {
    detail::leave_alone(std::move(impl_));
  } else {
    impl_->shut_down();
  }
}

loop *loop::current() noexcept {
  return reactor::current() != nullptr ? &reactor::current()->face() : nullptr;
}

void loop::run_with(task<void> work) { impl_->run(std::move(work)); }

void loop::spawn_task(task<void> work) {
  if (current() == this) {
    impl_->spawn(std::move(work));
  } else {
    impl_->post(make_job([work = std::move(work)]() mutable { detail::spawn_here(std::move(work)); }));
  }
}

void loop::post(std::function<void()> function) { impl_->post(make_job(std::move(function))); }

void loop::cancel() {
  impl_->schedule(make_job([] { reactor::current()->cancel_tasks(); }));
}

int loop::fd() const noexcept { return impl_->descriptors.fd(); }
bool loop::step() { return impl_->step(); }
bool loop::prepare_to_sleep() { return impl_->prepare_to_sleep(); }
bool loop::has_tasks() const { return impl_->has_tasks(); }

void detail::spawn_here(task<void> work) { reactor::required().spawn(std::move(work)); }

}  // namespace verbena
