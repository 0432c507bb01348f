#include "loop/pooled_task.h"

#include <array>

#include "base/poison.h"

namespace verbena::detail {
namespace {

constexpr std::size_t frame_step = 128;
constexpr std::size_t most_idle_bytes = std::size_t{1} << 20;

struct frame_pool {
  struct idle {
    idle *next;
  };

  ~frame_pool() {
    room = 0;  // Frames may still end after this, in other destructors of the thread's.
    for (auto *&first : by_size) {
      while (first != nullptr) ::operator delete(std::exchange(first, first->next));
    }
  }

  std::array<idle *, 32> by_size{};
  std::size_t room = most_idle_bytes;
};

thread_local frame_pool frames;

std::size_t steps_in(std::size_t size) { return (size + frame_step - 1) / frame_step; }

}  // namespace

void *take_frame(std::size_t size) {
  auto const steps = steps_in(size);
  auto &pool = frames;
  if (steps >= pool.by_size.size() || pool.by_size[steps] == nullptr)
    return ::operator new(steps * frame_step);
  pool.room += steps * frame_step;
  auto *const taken = std::exchange(pool.by_size[steps], pool.by_size[steps]->next);
  unpoison({reinterpret_cast<std::byte *>(taken), steps * frame_step});
  return taken;
}

void keep_frame(void *frame, std::size_t size) noexcept {
  auto const steps = steps_in(size);
  auto &pool = frames;
  if (steps >= pool.by_size.size() || pool.room < steps * frame_step) return ::operator delete(frame);
  pool.room -= steps * frame_step;
  pool.by_size[steps] = new (frame) frame_pool::idle{pool.by_size[steps]};
  poison(std::span(static_cast<std::byte *>(frame), steps * frame_step).subspan(sizeof(frame_pool::idle)));
}

}  // namespace verbena::detail
