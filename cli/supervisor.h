#pragma once

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <system_error>

#include "settings/diagnostics.h"

// For --error-exitcode, where somebody must outlive the command.
namespace cli {

// A file to which each process of the command adds a byte for an error. It is found by name, since programs
// close the descriptors that they inherit.
class error_tally {
 public:
  error_tally() : path_(absolute(std::filesystem::temp_directory_path()) / "verbena-errors-XXXXXX") {
    file_ = mkostemp(path_.data(), O_CLOEXEC);
    if (file_ < 0) {
      throw std::system_error(
          errno, std::generic_category(),
          fmt::format("--error-exitcode needs a writable TMPDIR, and cannot create {:?}", path_));
    }
    char const *outer = std::getenv(soft::tally_variable);
    setenv(soft::tally_variable, (outer != nullptr && *outer != '\0' ? path_ + '\n' + outer : path_).c_str(),
           1);
  }
  error_tally(error_tally const &) = delete;
  ~error_tally() {
    unlink(path_.c_str());
    close(file_);
  }

  off_t count() const { return lseek(file_, 0, SEEK_END); }

 private:
  std::string path_;
  int file_;
};

// Runs `become`, which gives a status if it returns, in a child. Passes our signals on, and gives the wait
// status.
template <class Become>
int supervise(Become become) {
  sigset_t relayed;
  sigset_t before;
  sigfillset(&relayed);
  // Job control stops both of us by itself.
  for (int const stop : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&relayed, stop);
  sigprocmask(SIG_BLOCK, &relayed, &before);
  auto *const on_child = std::signal(SIGCHLD, SIG_DFL);
  pid_t const supervisor = getpid();
  pid_t const command = fork();
  if (command < 0) throw std::system_error(errno, std::generic_category(), "cannot start the command");
  if (command == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // which we cannot pass on
    if (getppid() != supervisor) raise(SIGKILL);
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    _exit(become());
  }
  int status = 0;
  while (waitpid(command, &status, WNOHANG) == 0) {
    siginfo_t about{};
    int const caught = sigwaitinfo(&relayed, &about);
    // The terminal sends these to the command as well.
    bool const is_shared =
        about.si_code == SI_KERNEL && (caught == SIGINT || caught == SIGQUIT || caught == SIGWINCH);
    if (caught > 0 && caught != SIGCHLD && !is_shared) kill(command, caught);
  }
  return status;
}

// Gives the exit code in a wait status, or dies of the same signal.
inline int end_like(int status) {
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  int const fatal = WTERMSIG(status);
  prctl(PR_SET_DUMPABLE, 0);  // Our core would replace the command's.
  std::signal(fatal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, fatal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  raise(fatal);
  return 128 + fatal;
}

}  // namespace cli
