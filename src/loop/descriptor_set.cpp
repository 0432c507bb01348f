#include "loop/descriptor_set.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <array>
#include <span>

#include "base/errors.h"

namespace verbena::detail {
namespace {

std::uint32_t events_for(watcher::interest wanted) {
  return wanted == watcher::interest::readable ? EPOLLIN : EPOLLOUT;
}

}  // namespace

descriptor_set::descriptor_set()
    : epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "create a loop's epoll set")),
      eventfd_(checked(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), "create a loop's eventfd")),
      alarm_(
          checked(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), "create a loop's timerfd")) {
  for (int const own : {eventfd_.get(), alarm_.get()}) {
    epoll_event event{.events = EPOLLIN, .data = {.fd = own}};
    checked(epoll_ctl(fd(), EPOLL_CTL_ADD, own, &event), "fill a loop's epoll set");
  }
}

descriptor_set::~descriptor_set() {
  for (auto const &[watched, all] : watchers_) {
    for (auto *left : all) left->loop_ = nullptr;
  }
}

void descriptor_set::add(watcher &added, reactor &loop, int watched, watcher::interest wanted) {
  auto &all = watchers_[watched];
  added.fd_ = watched;
  added.wanted_ = wanted;
  all.push_back(&added);
  if (int const error = update(watched, all.size() == 1 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD); error != 0) {
    all.pop_back();
    if (all.empty()) watchers_.erase(watched);
    throw system_failure(error, "cannot wait for descriptor {}", watched);
  }
  added.loop_ = &loop;
}

void descriptor_set::remove(watcher &removed) {
  removed.loop_ = nullptr;
  auto &all = watchers_[removed.fd_];
  std::erase(all, &removed);
  // A forked child shares the set with its parent.
  if (!mark_.is_inherited()) update(removed.fd_, all.empty() ? EPOLL_CTL_DEL : EPOLL_CTL_MOD);
  if (all.empty()) watchers_.erase(removed.fd_);
}

int descriptor_set::update(int watched, int operation) {
  epoll_event event{.data = {.fd = watched}};
  for (auto const *each : watchers_[watched]) event.events |= events_for(each->wanted_);
  return epoll_ctl(fd(), operation, watched, &event) == 0 ? 0 : errno;
}

void descriptor_set::wake() const { eventfd_write(eventfd_.get(), 1); }

// An alarm that is set too early only costs one idle turn, so it is never put back.
void descriptor_set::set_alarm(clock::time_point due) {
  if (due >= alarm_due_) return;
  alarm_due_ = due;
  auto const since_boot = std::max(due.time_since_epoch(), clock::duration(1));
  auto const seconds = std::chrono::floor<std::chrono::seconds>(since_boot);
  itimerspec const setting{
      .it_value = {seconds.count(), std::chrono::nanoseconds(since_boot - seconds).count()}};
  timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void descriptor_set::collect(list<job> &ready, bool block) {
  std::array<epoll_event, 64> events;
  int const count = epoll_wait(fd(), events.data(), events.size(), block ? -1 : 0);
  for (auto const &event : std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
    int const woken = event.data.fd;
    if (woken == eventfd_.get() || woken == alarm_.get()) {
      eventfd_t ignored = 0;
      eventfd_read(woken, &ignored);
      if (woken == alarm_.get()) alarm_due_ = clock::time_point::max();
    } else if (auto const found = watchers_.find(woken); found != watchers_.end()) {
      for (auto *each : found->second) {
        if ((event.events & (events_for(each->wanted_) | EPOLLERR | EPOLLHUP)) != 0 && !each->is_linked())
          ready.push_back(*each);
      }
    }
  }
}

}  // namespace verbena::detail
