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
// another process cannot open one. Each event is the serial number of the object that it concerns.
class event_pipe {
 public:
  event_pipe() {
    int ends[2];
    checked(pipe2(ends, O_CLOEXEC));
    reader_ = descriptor(ends[0]);
    descriptor const write_end(ends[1]);
    device_end_ = reopen(ends[0], device_flags);
    checked(device_end_.get());
  }

  // Never blocks, whatever flags the program sets, and never raises SIGPIPE, being a reader itself.
  static constexpr int device_flags = O_RDWR | O_NONBLOCK;

  int program_end() const { return reader_.get(); }
  int device_end() const { return device_end_.get(); }

  static bool push(int device_end, std::uint32_t serial) {
    uncancellable const here;
    return write(device_end, &serial, sizeof serial) == sizeof serial ||
           (grow(device_end) && write(device_end, &serial, sizeof serial) == sizeof serial);
  }

  // Blocks, or fails with EAGAIN or EINTR, as a read of the program's end does.
  std::uint32_t pop() const {
    std::uint32_t serial = 0;
    checked(read(reader_.get(), &serial, sizeof serial));
    return serial;
  }

  // Takes back the unread events of an object that is being destroyed, as the kernel does.
  void erase(std::uint32_t serial) const {
    std::vector<std::uint32_t> kept;
    for (std::uint32_t next = 0; read(device_end(), &next, sizeof next) == sizeof next;) {
      if (next != serial) kept.push_back(next);
    }
    for (auto const other : kept) push(device_end(), other);
  }

 private:
  static bool grow(int fd) { return fcntl(fd, F_SETPIPE_SZ, 2 * fcntl(fd, F_GETPIPE_SZ)) > 0; }

  descriptor reader_;
  descriptor device_end_;
};

}  // namespace soft
