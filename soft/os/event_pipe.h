#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <vector>

#include "os/descriptor.h"
#include "os/failure.h"
#include "os/uncancellable.h"

namespace soft {

// The descriptor that a program waits on for events. A pipe, because an eventfd has no SIGIO and
// another process cannot open one.
class event_pipe {
 public:
  struct event {
    std::uint32_t serial;  // of the object that it concerns
    std::uint32_t arming;  // of a CQ: the one that it answers
  };

  event_pipe() {
    int ends[2];
    checked(pipe2(ends, O_CLOEXEC), "pipe2");
    reader_ = descriptor(ends[0]);
    descriptor const write_end(ends[1]);
    device_end_ = reopen(ends[0], device_flags);
    checked(device_end_.get(), "open");
  }

  // Never blocks, whatever flags the program sets, and never raises SIGPIPE, being a reader itself.
  static constexpr int device_flags = O_RDWR | O_NONBLOCK;

  int program_end() const { return reader_.get(); }
  int device_end() const { return device_end_.get(); }

  static bool push(int device_end, event next) {
    uncancellable const here;
    auto const put = [&] { return write(device_end, &next, sizeof next) == sizeof next; };
    return put() || (grow(device_end) && put());
  }

  // Blocks, or fails with EAGAIN or EINTR, as a read of the program's end does.
  event pop() const {
    // Not on the stack, where AddressSanitizer leaves stale marks when a thread is cancelled.
    static thread_local event next;
    checked(read(reader_.get(), &next, sizeof next), "read");
    return next;
  }

  // Takes back the unread events of an object that is being destroyed, as the kernel does.
  void erase(std::uint32_t serial) const {
    std::vector<event> kept;
    for (event next{}; read(device_end(), &next, sizeof next) == sizeof next;) {
      if (next.serial != serial) kept.push_back(next);
    }
    for (auto const other : kept) push(device_end(), other);
  }

 private:
  static bool grow(int fd) { return fcntl(fd, F_SETPIPE_SZ, 2 * fcntl(fd, F_GETPIPE_SZ)) > 0; }

  descriptor reader_;
  descriptor device_end_;
};

}  // namespace soft
