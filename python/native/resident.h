#pragma once

#include <verbena/event.h>

#include "loop.h"

namespace verbena::python {

// Holds what must be destroyed on its loop, and before that loop's end. Python drops objects anywhere and in
// any order, so the true owner is a task, which ends with this handle or with the loop.
template <class T>
class resident : public std::enable_shared_from_this<resident<T>> {
 public:
  // Awaits the object, and moves it in.
  static task<std::shared_ptr<resident>> of(task<T> opening) {
    auto made = std::make_shared<resident>();
    made->state_->object = std::make_shared<T>(co_await std::move(opening));
    spawn(hold(made->state_));
    co_return made;
  }

  resident() = default;
  resident(resident const &) = delete;
  ~resident() { state_->released.set(); }

  // Only a task may keep a copy.
  std::shared_ptr<T> const &get() const {
    owner.check();
    if (!state_->object) throw error(errc::closed, "it has been closed");
    return state_->object;
  }

  py::object close() { return closing(owner, release(state_)); }

  python::owner owner;

 private:
  struct state {
    std::shared_ptr<T> object;
    event released;
  };

  static task<void> hold(std::shared_ptr<state> held) {
    [[maybe_unused]] auto const either_way = co_await as_result(held->released.wait());
    held->object.reset();
  }

  static task<void> release(std::shared_ptr<state> held) {
    held->object.reset();
    held->released.set();
    co_return;
  }

  std::shared_ptr<state> state_ = std::make_shared<state>();
};

}  // namespace verbena::python
