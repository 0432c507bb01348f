#include "ucx.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <netinet/in.h>
#include <unistd.h>

#include <filesystem>
#include <limits>
#include <sstream>

namespace bench {
namespace {

std::string free_port() {
  int const probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto *const generic = reinterpret_cast<sockaddr *>(&address);
  bool const found = bind(probe, generic, size) == 0 && getsockname(probe, generic, &size) == 0;
  close(probe);
  if (!found) throw std::runtime_error("cannot find a free port for ucx_perftest");
  return std::to_string(ntohs(address.sin_port));
}

// UCX would open the soft device, and register its memory there too.
void hide_soft_device() {
  unsetenv("LD_PRELOAD");
  char const *const path = std::getenv("LD_LIBRARY_PATH");
  std::istringstream folders(path != nullptr ? path : "");
  std::vector<std::string> kept;
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (std::filesystem::path(folder).filename() != "verbena") kept.push_back(folder);
  }
  setenv("LD_LIBRARY_PATH", fmt::format("{}", fmt::join(kept, ":")).c_str(), 1);
}

// Its output is made line-buffered, so that we see when the server is listening.
[[noreturn]] void become_ucx(std::vector<std::string> words, ucx_transport over, int core) {
  if (over == ucx_transport::shared_memory) hide_soft_device();
  setenv("UCX_TLS", over == ucx_transport::shared_memory ? "sm,self" : "rc_v", 1);
  words.insert(words.begin(), {"stdbuf", "-oL"});
  words.insert(words.end(), {"-c", std::to_string(core)});
  become(std::move(words));
}

double run_ucx(std::string const &program, ucx_transport over, std::vector<std::string> const &arguments,
               cores const &on) {
  auto const port = free_port();
  child const server([&](line_socket const &) { become_ucx({program, "-p", port}, over, on[1]); });
  while (server.read_line().find("Waiting") == std::string::npos) {
  }
  child client([&](line_socket const &) {
    std::vector<std::string> words{program, "127.0.0.1", "-p", port, "-f", "-v"};
    words.insert(words.end(), arguments.begin(), arguments.end());
    become_ucx(words, over, on[0]);
  });
  // The last column of the line of numbers is the overall rate, of messages or of one-way trips.
  auto line = client.read_line();
  while (line.empty() || line.find_first_not_of("0123456789., ") != std::string::npos)
    line = client.read_line();
  client.finish();
  return 1e9 / std::stod(line.substr(line.rfind(',') + 1));
}

}  // namespace

double fastest_ucx(std::vector<std::string> const &programs, ucx_transport over, std::string const &test,
                   load const &work) {
  using std::to_string;
  auto best = std::numeric_limits<double>::infinity();
  for (auto const &program : programs) {
    std::vector<std::string> arguments{"-t", test,
                                       "-s", to_string(work.size),
                                       "-n", to_string(work.count),
                                       "-w", to_string(work.count / 10 + 1)};
    best = std::min(best, run_ucx(program, over, arguments, work.on));
    if (!test.ends_with("_bw")) continue;
    arguments.insert(arguments.end(), {"-O", to_string(work.depth)});
    best = std::min(best, run_ucx(program, over, arguments, work.on));
  }
  return best;
}

}  // namespace bench
