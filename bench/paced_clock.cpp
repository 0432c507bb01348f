#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

// Preloaded into the runs that valgrind counts. There a program is a hundred times slower and reading the
// clock is a system call, so what a loop does by the clock would swell the counts, by an amount that depends
// on the machine's load. Here the main thread's monotonic clock moves by a fixed step at each reading.
extern "C" int clock_gettime(clockid_t which, timespec *into) noexcept {
  // About what passes between two readings of a busy loop at full speed.
  constexpr long step_nanoseconds = 5000;
  constexpr long second = 1'000'000'000;
  static thread_local bool const is_main = gettid() == getpid();
  if (which != CLOCK_MONOTONIC || !is_main) return static_cast<int>(syscall(SYS_clock_gettime, which, into));
  static long now = 0;
  if (now == 0 && syscall(SYS_clock_gettime, which, into) == 0) now = into->tv_sec * second + into->tv_nsec;
  now += step_nanoseconds;
  *into = {now / second, now % second};
  return 0;
}
