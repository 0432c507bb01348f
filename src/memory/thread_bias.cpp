#include "memory/thread_bias.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <cstdint>
#include <thread>
#include <utility>

namespace verbena::detail {
namespace {

std::atomic<std::uint64_t> taken_seats = std::uint64_t{1} << thread_seat::none;
std::atomic<std::uint64_t> seats_ever_taken = 0;
thread_local bool has_asked_for_a_seat = false;

long call_membarrier(membarrier_cmd command) { return syscall(SYS_membarrier, command, 0, 0); }

// A sandbox may deny it.
bool can_fence_other_threads() {
  auto const commands = call_membarrier(MEMBARRIER_CMD_QUERY);
  return commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0;
}

// Registering can take milliseconds the first time, so it is left to the programs that get here.
void fence_other_threads() {
  call_membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
  call_membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

}  // namespace

void thread_seat::forget_the_parents() {
  taken_seats |= seats_ever_taken;
  current_ = none;
  has_asked_for_a_seat = false;
}

thread_seat::~thread_seat() {
  if (current_ != none) taken_seats &= ~(std::uint64_t{1} << std::exchange(current_, none));
}

unsigned thread_seat::claim() {
  if (std::exchange(has_asked_for_a_seat, true)) return current_;
  [[maybe_unused]] static int const registered = pthread_atfork(nullptr, nullptr, forget_the_parents);
  static thread_local thread_seat const vacated_at_exit;
  for (auto taken = taken_seats.load(); taken != UINT64_MAX;) {
    auto const vacant = static_cast<unsigned>(std::countr_one(taken));
    if (!taken_seats.compare_exchange_weak(taken, taken | std::uint64_t{1} << vacant)) continue;
    seats_ever_taken |= std::uint64_t{1} << vacant;
    return current_ = vacant;
  }
  return none;
}

void thread_bias::claim() {
  if (is_shared_ || is_owner()) return;
  if (auto const seat = thread_seat::claim();
      owner_ == nobody && seat != thread_seat::none && can_fence_other_threads()) {
    owner_ = seat;
  }
  is_shared_ = !is_owner();
}

void thread_bias::suspend() {
  bool const must_wait = favours_another();
  favoured_.store(false, std::memory_order_relaxed);
  if (!must_wait) return;
  fence_other_threads();
  while (inside_.load(std::memory_order_acquire)) std::this_thread::yield();
}

}  // namespace verbena::detail
