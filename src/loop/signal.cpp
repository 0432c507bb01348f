#include <sys/eventfd.h>
#include <unistd.h>
#include <verbena/result.h>
#include <verbena/signal.h>
#include <verbena/sleep.h>

#include <array>
#include <mutex>

#include "base/errors.h"

// A handler, and no signalfd: that would need the signal blocked in every thread, the program's own too.
namespace verbena {
namespace detail {
namespace {

// One for each waiter. None is ever freed, since a handler on another thread may be about to write to it.
struct doorbell {
  int const fd;
  pid_t const process;
  doorbell *const next;
  std::atomic<int> signal;  // or 0 while it is free
};

std::mutex doorbells_mutex;
std::atomic<doorbell *> doorbells;
std::array<struct sigaction, NSIG> former_actions;

struct sigaction &former_action(int number) { return former_actions.at(static_cast<std::size_t>(number)); }

doorbell *find_doorbell(int number, doorbell *from = doorbells) {
  while (from != nullptr && (from->signal != number || from->process != getpid())) from = from->next;
  return from;
}

void ring_doorbells(int number) {
  int const kept = errno;
  auto *each = find_doorbell(number);
  if (each == nullptr) {
    // The last waiter has just left, or this is a forked child, which has the handler but no waiter.
    sigaction(number, &former_action(number), nullptr);
    raise(number);
  }
  for (; each != nullptr; each = find_doorbell(number, each->next)) eventfd_write(each->fd, 1);
  errno = kept;
}

void stop_catching(doorbell *own) {
  std::scoped_lock const lock(doorbells_mutex);
  int const number = own->signal.exchange(0);
  if (find_doorbell(number) == nullptr) sigaction(number, &former_action(number), nullptr);
}

auto start_catching(int number) {
  struct sigaction before{};
  if (number == SIGKILL || number == SIGSTOP || sigaction(number, nullptr, &before) != 0)
    throw failure(errno_code(EINVAL), "signal {} cannot be awaited", number);
  std::scoped_lock const lock(doorbells_mutex);
  auto *own = find_doorbell(0);
  if (own == nullptr)
    doorbells = own =
        new doorbell{checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd"), getpid(), doorbells};
  eventfd_t earlier_rings = 0;
  eventfd_read(own->fd, &earlier_rings);
  own->signal = number;
  struct sigaction ours{};
  ours.sa_handler = ring_doorbells;
  ours.sa_flags = SA_RESTART;
  sigaction(number, nullptr, &before);
  if (before.sa_handler != ring_doorbells) former_action(number) = before;
  sigaction(number, &ours, nullptr);
  return std::unique_ptr<doorbell, decltype(&stop_catching)>(own, stop_catching);
}

}  // namespace
}  // namespace detail

task<void> signalled(int number) {
  auto const own = detail::start_catching(number);
  auto const rung = co_await as_result(readable(own->fd));
  if (!rung) co_yield detail::fail_with(rung.error());
}

}  // namespace verbena
