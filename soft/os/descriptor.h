#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <utility>

namespace soft {

class descriptor {
 public:
  descriptor() = default;
  explicit descriptor(int fd) : fd_(fd) {}
  descriptor(descriptor &&other) noexcept : fd_(other.release()) {}
  descriptor &operator=(descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~descriptor() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// Opens the file behind one of our descriptors again, with flags of its own.
inline descriptor reopen(int fd, int flags) {
  return descriptor(open(("/proc/thread-self/fd/" + std::to_string(fd)).c_str(), flags | O_CLOEXEC));
}

}  // namespace soft
