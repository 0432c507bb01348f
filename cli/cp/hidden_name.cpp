#include "hidden_name.h"

#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <random>

namespace cli::cp {
namespace {

std::atomic<char const *> name_in_use = nullptr;

void remove_and_die(int fatal) {
  if (char const *const name = name_in_use) unlink(name);
  std::signal(fatal, SIG_DFL);
  std::raise(fatal);
}

}  // namespace

hidden_name::hidden_name(std::filesystem::path const &folder) {
  std::random_device random;
  path_ = folder / fmt::format(".verbena-{:08x}{:08x}", random(), random());
  name_in_use = c_str();
  for (int const fatal : {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM}) {
    // As under nohup.
    if (std::signal(fatal, remove_and_die) == SIG_IGN) std::signal(fatal, SIG_IGN);
  }
}

hidden_name::~hidden_name() {
  unlink(c_str());
  name_in_use = nullptr;
}

}  // namespace cli::cp
