#pragma once

#include <verbena/result.h>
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

// As as_task, but an error passes with no throw.
template <awaitable Work>
pooled_task<awaited_t<Work>> as_pooled_task(Work work) {
  auto outcome = co_await as_result(std::move(work));
  if (!outcome) co_yield fail_with(outcome.error());
  if constexpr (!std::is_void_v<awaited_t<Work>>) co_return std::move(*outcome);
}

}  // namespace verbena::detail
