#pragma once

#include <memory>

#include <verbena/task.h>

namespace verbena::detail {

// A task that takes something from a queue, to which a combinator that fails can give it back.
template <class T>
class [[nodiscard]] returnable : public task<T> {
 public:
  using put_back = void (*)(std::shared_ptr<void> const &source, T &taken);

  returnable(task<T> taking, std::weak_ptr<void> source, put_back undo)
      : task<T>(std::move(taking)), source_(std::move(source)), undo_(undo) {}

  auto undoer() const {
    return [source = source_, undo = undo_](T &taken) {
      auto const alive = source.lock();
      if (alive) undo(alive, taken);
      return alive != nullptr;
    };
  }

 private:
  std::weak_ptr<void> source_;
  put_back undo_;
};

}  // namespace verbena::detail
