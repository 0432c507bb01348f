#pragma once

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace support {

// One end of a blocking line between a test and its child process.
class line {
 public:
  explicit line(int fd = -1) : fd_(fd) {}
  line(line &&other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  line &operator=(line &&other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~line() {
    if (fd_ >= 0) close(fd_);
  }

  template <class T>
    requires std::is_trivially_copyable_v<T>
  void put(T const &value) const {
    if (send(fd_, &value, sizeof value, MSG_NOSIGNAL) != sizeof value)
      throw std::runtime_error("the other process left");
  }

  template <class T>
    requires std::is_trivially_copyable_v<T>
  T get() const {
    T value;
    if (recv(fd_, &value, sizeof value, MSG_WAITALL) != sizeof value)
      throw std::runtime_error("the other process left");
    return value;
  }

  void signal() const { put('.'); }
  void wait() const { get<char>(); }
  int fd() const { return fd_; }

 private:
  int fd_;
};

// Runs `body(line &)` in a forked process. Its failed assertions and exceptions become its exit status.
class child : public line {
 public:
  template <class Body>
  explicit child(Body body) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
      throw std::runtime_error("socketpair failed");
    line near(ends[0]);
    line far(ends[1]);
    std::fflush(nullptr);
    pid_ = fork();
    if (pid_ < 0) throw std::runtime_error("fork failed");
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      near = line();
      try {
        body(far);
      } catch (std::exception const &failure) {
        ADD_FAILURE() << "in the child: " << failure.what();
      }
      std::fflush(nullptr);
      _exit(testing::Test::HasFailure() ? 1 : 0);
    }
    line::operator=(std::move(near));
  }
  ~child() { kill(); }

  pid_t pid() const { return pid_; }

  // Waits for the body to end, and tells whether it passed.
  [[nodiscard]] bool passed() {
    int status = 0;
    auto const ended = waitpid(living(), &status, 0);
    pid_ = 0;
    return ended > 0 && status == 0;
  }

  void kill() {
    if (pid_ == 0) return;
    ::kill(pid_, SIGKILL);
    waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

  void stop() const {
    ::kill(living(), SIGSTOP);
    waitpid(pid_, nullptr, WUNTRACED);
  }
  void resume() const { ::kill(living(), SIGCONT); }

 private:
  // To kill() and waitpid(), an id of 0 means the whole process group.
  pid_t living() const {
    if (pid_ == 0) throw std::logic_error("the child is gone");
    return pid_;
  }

  pid_t pid_ = 0;
};

}  // namespace support
