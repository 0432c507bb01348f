#include "doctor/isolated.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <memory>
#include <optional>
#include <system_error>
#include <thread>

namespace cli {
namespace {

using namespace std::chrono_literals;

[[noreturn]] void run_as_child(std::FILE *answer, std::function<std::string()> const &work) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Some providers print their complaints on standard output, where the report goes.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  int status = EXIT_SUCCESS;
  try {
    std::fputs(work().c_str(), answer);
  } catch (std::exception const &failure) {
    std::fputs(failure.what(), answer);
    status = EXIT_FAILURE;
  }
  std::fflush(nullptr);
  _exit(status);
}

// It never blocks, because a process that is stuck in a driver outlives even SIGKILL.
std::optional<int> exit_status(pid_t child, std::chrono::milliseconds patience) {
  auto const due = std::chrono::steady_clock::now() + patience;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) != child) {
    if (std::chrono::steady_clock::now() >= due) return std::nullopt;
    std::this_thread::sleep_for(1ms);
  }
  return status;
}

std::string contents_of(std::FILE *file) {
  if (std::fseek(file, 0, SEEK_SET) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot read an answer");
  std::string all;
  for (int next = 0; (next = std::fgetc(file)) != EOF;) all += static_cast<char>(next);
  return all;
}

}  // namespace

std::string in_own_process(std::chrono::milliseconds deadline, std::function<std::string()> const &work) {
  // Unlike a pipe, a file never makes the child wait for its reader.
  auto const close_file = [](std::FILE *file) { std::fclose(file); };
  std::unique_ptr<std::FILE, decltype(close_file)> const answer(
      fdopen(memfd_create("verbena-doctor", MFD_CLOEXEC), "w+"));
  // Where our parent ignored this signal, no child could be waited for.
  std::signal(SIGCHLD, SIG_DFL);
  std::fflush(nullptr);
  pid_t const child = answer ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (child == 0) run_as_child(answer.get(), work);

  auto const status = exit_status(child, deadline);
  if (!status) {
    kill(child, SIGKILL);
    throw std::runtime_error(fmt::format("it hung, and {} after {:g} s",
                                         exit_status(child, 2s) ? "was killed" : "could not be killed",
                                         std::chrono::duration<double>(deadline).count()));
  }
  if (WIFSIGNALED(*status))
    throw std::runtime_error(fmt::format("it crashed: {}", strsignal(WTERMSIG(*status))));
  auto said = contents_of(answer.get());
  if (*status == 0) return said;
  throw std::runtime_error(said.empty() ? fmt::format("it exited with {}", WEXITSTATUS(*status)) : said);
}

}  // namespace cli
