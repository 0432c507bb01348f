#include <fcntl.h>
#include <sys/eventfd.h>
#include <verbena/result.h>
#include <verbena/signal.h>
#include <verbena/sleep.h>

#include <array>
#include <mutex>

#include "base/errors.h"
#include "base/file_descriptor.h"

// A handler, and no signalfd: that would need the signal blocked in every thread, the program's own too.
namespace verbena {
namespace detail {
namespace {

struct caught_signal {
  std::atomic<pid_t> process;
  std::atomic<int> bell;  // never closed, since a handler on another thread may be about to write to it
  unsigned waiters;
  struct sigaction before;
};

std::mutex signals_mutex;
std::array<caught_signal, NSIG> caught_signals;

void ring_bell(int number) {
  int const kept = errno;
  auto const &caught = caught_signals[static_cast<std::size_t>(number)];
  if (caught.process == getpid()) {
    eventfd_write(caught.bell, 1);
  } else {
    // A forked child has the handler and the descriptor, but not the waiter.
    sigaction(number, &caught.before, nullptr);
    raise(number);
  }
  errno = kept;
}

class catching_signal {
 public:
  explicit catching_signal(int number) : number_(number) {
    if (number <= 0 || number >= NSIG || number == SIGKILL || number == SIGSTOP)
      throw failure(errno_code(EINVAL), "signal {} cannot be awaited", number);
    std::scoped_lock const lock(signals_mutex);
    auto &caught = state();
    struct sigaction own{};
    own.sa_handler = ring_bell;
    own.sa_flags = SA_RESTART;
    if (caught.process != getpid()) {
      caught.bell = checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd");
      if (std::exchange(caught.waiters, 0) != 0) sigaction(number, &caught.before, nullptr);
      caught.process = getpid();
    }
    // A loop can watch a descriptor only once.
    bell = file_descriptor(checked(fcntl(caught.bell, F_DUPFD_CLOEXEC, 0), "copy an eventfd"));
    if (eventfd_t rings = 0; caught.waiters == 0) {
      eventfd_read(caught.bell, &rings);
      checked(sigaction(number, &own, &caught.before), "catch a signal");
    }
    ++caught.waiters;
  }
  catching_signal(catching_signal const &) = delete;
  ~catching_signal() {
    std::scoped_lock const lock(signals_mutex);
    if (--state().waiters == 0) sigaction(number_, &state().before, nullptr);
  }

  file_descriptor bell;

 private:
  caught_signal &state() const { return caught_signals[static_cast<std::size_t>(number_)]; }

  int number_;
};

}  // namespace
}  // namespace detail

task<void> signalled(int number) {
  detail::catching_signal const caught(number);
  auto const rung = co_await as_result(readable(caught.bell.get()));
  if (!rung) co_yield detail::fail_with(rung.error());
}

}  // namespace verbena
