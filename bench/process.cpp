#include "process.h"

#include <fmt/format.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <sstream>
#include <system_error>
#include <utility>

namespace bench {

int or_throw(int result, std::string const &what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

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

void line_socket::write_line(std::string text) const {
  text += '\n';
  or_throw(static_cast<int>(send(descriptor_, text.data(), text.size(), MSG_NOSIGNAL)), "a peer ended early");
}

std::optional<std::string> line_socket::next_line() const {
  std::string line;
  for (char next = 0; read(descriptor_, &next, 1) == 1; line += next) {
    if (next == '\n') return line;
  }
  return std::nullopt;
}

std::string line_socket::read_line() const {
  if (auto line = next_line()) return *line;
  throw std::runtime_error("a peer ended early");
}

child::child(std::function<void(line_socket const &)> const &body) : line_socket(-1) {
  int ends[2];
  or_throw(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "cannot create a socket pair");
  std::fflush(nullptr);
  pid_ = or_throw(fork(), "cannot start a peer");
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(ends[0]);
    dup2(ends[1], STDOUT_FILENO);
    try {
      body(line_socket(ends[1]));
    } catch (std::exception const &failure) {
      fmt::print(stderr, "verbena: {}\n", failure.what());
      _exit(1);
    }
    _exit(0);
  }
  close(ends[1]);
  line_socket::operator=(line_socket(ends[0]));
}

child::~child() {
  if (pid_ != 0) {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  close(descriptor());
}

void child::finish() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  if (status != 0) throw std::runtime_error("a peer failed");
}

void in_container(std::function<void()> const &body) {
  auto const [user, group] = std::pair(geteuid(), getegid());
  or_throw(unshare(CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWNS), "cannot make namespaces");
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << "0 " + std::to_string(user) + " 1";
  std::ofstream("/proc/self/gid_map") << "0 " + std::to_string(group) + " 1";
  child([&](line_socket const &) { body(); }).finish();
}

void become(std::vector<std::string> words) {
  std::vector<char *> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string &word) { return word.data(); });
  execvp(arguments.front(), arguments.data());
  int const error = errno;
  throw std::system_error(error, std::generic_category(), fmt::format("cannot run {:?}", words.front()));
}

bool is_installed(std::string const &program) {
  char const *const path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (access(fmt::format("{}/{}", folder, program).c_str(), X_OK) == 0) return true;
  }
  return false;
}

}  // namespace bench
