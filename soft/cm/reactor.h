#pragma once

#include <sys/epoll.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>

#include "os/descriptor.h"

namespace soft::cm {

// Calls back when a socket is ready or a time has come. Only wait() may be called without the lock.
class reactor {
 public:
  using clock = std::chrono::steady_clock;
  using callback = std::function<void()>;

  // A socket that is watched for as long as it is open. Its callback may be called needlessly.
  class watched {
   public:
    watched(reactor &owner, descriptor socket, callback on_ready);
    watched(watched const &) = delete;
    ~watched();

    descriptor const &socket() const { return socket_; }
    void watch_for_room(bool wanted) const;

   private:
    reactor &owner_;
    descriptor socket_;
  };

  class timer {
   public:
    explicit timer(reactor &owner) : owner_(owner) {}
    timer(timer const &) = delete;
    ~timer() { cancel(); }

    void start(clock::duration delay, callback on_expiry);
    void cancel();

   private:
    friend reactor;

    reactor &owner_;
    callback on_expiry_;
    std::optional<std::multimap<clock::time_point, timer *>::iterator> place_;
  };

  reactor();

  std::span<epoll_event> wait(std::span<epoll_event> room) const;
  // A callback's failure is passed on after the others have run. Its socket stays ready, and would
  // otherwise starve those behind it.
  void dispatch(std::span<epoll_event const> ready);

  // A forked child shares the epoll set, and must not edit it.
  void abandon() { epoll_ = descriptor(); }

 private:
  int control(int operation, int fd, std::uint32_t events) const;
  void wake_at(clock::time_point time);
  void expire_timers();

  descriptor epoll_;
  std::unordered_map<int, callback> callbacks_;
  std::multimap<clock::time_point, timer *> timers_;
  clock::time_point wake_time_ = clock::time_point::max();
  watched alarm_;
};

}  // namespace soft::cm
