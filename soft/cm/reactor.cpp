#include "cm/reactor.h"

#include <sys/timerfd.h>

#include <algorithm>
#include <exception>

#include "os/failure.h"

namespace soft::cm {

reactor::watched::watched(reactor &owner, descriptor socket, callback on_ready)
    : owner_(owner), socket_(std::move(socket)) {
  checked(owner_.control(EPOLL_CTL_ADD, socket_.get(), EPOLLIN), "epoll_ctl");
  owner_.callbacks_[socket_.get()] = std::move(on_ready);
}

reactor::watched::~watched() {
  owner_.control(EPOLL_CTL_DEL, socket_.get(), 0);
  owner_.callbacks_.erase(socket_.get());
}

void reactor::watched::watch_for_room(bool wanted) const {
  owner_.control(EPOLL_CTL_MOD, socket_.get(), wanted ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

void reactor::timer::start(clock::duration delay, callback on_expiry) {
  cancel();
  auto const time = clock::now() + delay;
  on_expiry_ = std::move(on_expiry);
  place_ = owner_.timers_.emplace(time, this);
  owner_.wake_at(time);
}

void reactor::timer::cancel() {
  if (place_) owner_.timers_.erase(*place_);
  place_.reset();
}

reactor::reactor()
    : epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
      alarm_(
          *this,
          descriptor(checked(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), "timerfd_create")),
          [this] { expire_timers(); }) {}

int reactor::control(int operation, int fd, std::uint32_t events) const {
  epoll_event interest{events, {.fd = fd}};
  return epoll_ctl(epoll_.get(), operation, fd, &interest);
}

std::span<epoll_event> reactor::wait(std::span<epoll_event> room) const {
  int const count = epoll_wait(epoll_.get(), room.data(), static_cast<int>(room.size()), -1);
  if (count < 0 && errno != EINTR) fail_in("epoll_wait");
  return room.first(static_cast<std::size_t>(std::max(count, 0)));
}

void reactor::dispatch(std::span<epoll_event const> ready) {
  std::exception_ptr error;
  for (auto const &each : ready) {
    auto const found = callbacks_.find(int{each.data.fd});
    if (found == callbacks_.end()) continue;
    try {
      // A copy, because the callback may close its own socket.
      callback(found->second)();
    } catch (failure const &) {
      error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

void reactor::wake_at(clock::time_point time) {
  if (time >= wake_time_) return;
  wake_time_ = time;
  auto const seconds = std::chrono::floor<std::chrono::seconds>(time.time_since_epoch());
  itimerspec const setting{.it_value = {seconds.count(), (time.time_since_epoch() - seconds).count()}};
  timerfd_settime(alarm_.socket().get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void reactor::expire_timers() {
  for (auto const now = clock::now(); !timers_.empty() && timers_.begin()->first <= now;) {
    auto &due = *timers_.begin()->second;
    due.cancel();
    std::exchange(due.on_expiry_, nullptr)();
  }
  // Read last, so that we are called again if a callback failed.
  std::uint64_t expirations = 0;
  [[maybe_unused]] auto const ignored = read(alarm_.socket().get(), &expirations, sizeof expirations);
  wake_time_ = clock::time_point::max();
  if (!timers_.empty()) wake_at(timers_.begin()->first);
}

}  // namespace soft::cm
