#pragma once

#include <verbena/task.h>

namespace verbena::detail {

// Each thread keeps a few frames of each size, so a steady load of rare forms allocates nothing.
void *take_frame(std::size_t size);
void keep_frame(void *frame, std::size_t size) noexcept;

// A task of the library's own. Users' frames stay with the allocator, where their sanitizers see them.
template <class T = void>
class [[nodiscard]] pooled_task : public task<T> {
 public:
  struct promise_type : returning<T> {
    // NOLINTNEXTLINE(misc-new-delete-overloads): a frame is freed with its size.
    static void *operator new(std::size_t size) { return take_frame(size); }
    static void operator delete(void *frame, std::size_t size) noexcept { keep_frame(frame, size); }
    pooled_task get_return_object() {
      return pooled_task(std::coroutine_handle<promise_type>::from_promise(*this));
    }
  };

 private:
  using task<T>::task;
};

}  // namespace verbena::detail
