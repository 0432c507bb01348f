#include "process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <system_error>
#include <utility>
#include <vector>

namespace bench {
namespace {

int or_throw(int result, std::string const &what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

}  // namespace

cores default_cores() {
  cpu_set_t allowed;
  or_throw(sched_getaffinity(0, sizeof allowed, &allowed), "cannot read this process's cores");
  std::vector<int> found;
  for (int core = 0; core < CPU_SETSIZE && found.size() < 2; ++core) {
    if (CPU_ISSET(static_cast<std::size_t>(core), &allowed)) found.push_back(core);
  }
  return {found.front(), found.back()};
}

void pin_to(int core) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(static_cast<std::size_t>(core), &only);
  or_throw(sched_setaffinity(0, sizeof only, &only), fmt::format("cannot run on core {}", core));
}

child::child(std::function<void()> const &body) {
  int ends[2];
  or_throw(pipe2(ends, O_CLOEXEC), "cannot create a pipe");
  std::fflush(nullptr);
  pid_ = or_throw(fork(), "cannot start a peer");
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(ends[1], STDOUT_FILENO);
    try {
      body();
    } catch (std::exception const &failure) {
      fmt::print(stderr, "verbena: {}\n", failure.what());
      _exit(1);
    }
    std::fflush(nullptr);
    _exit(0);
  }
  close(ends[1]);
  output_ = ends[0];
}

child::~child() {
  close(output_);
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string child::read_line() const {
  std::string line;
  for (char next = 0; read(output_, &next, 1) == 1; line += next) {
    if (next == '\n') return line;
  }
  throw std::runtime_error("a peer ended early");
}

void child::finish() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  if (status != 0) throw std::runtime_error("a peer failed");
}

}  // namespace bench
