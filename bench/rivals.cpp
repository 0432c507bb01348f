#include "rivals.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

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

// Its output is made line-buffered, so that we see when the server is listening.
[[noreturn]] void become_ucx(std::vector<std::string> words) {
  setenv("UCX_TLS", "sm,self", 1);
  words.insert(words.begin(), {"stdbuf", "-oL", "ucx_perftest"});
  std::vector<char *> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string &word) { return word.data(); });
  execvp(arguments.front(), arguments.data());
  _exit(127);
}

}  // namespace

bool has_ucx() {
  try {
    child asked([] {
      dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
      become_ucx({"-h"});
    });
    asked.read_line();
    return true;
  } catch (std::runtime_error const &) {
    return false;
  }
}

nanoseconds ucx(std::string const &test, load const &work, cores const &on) {
  auto const port = free_port();
  child server([&] { become_ucx({"-p", port, "-c", std::to_string(on[1])}); });
  while (server.read_line().find("Waiting") == std::string::npos) {
  }
  child client([&] {
    become_ucx({"127.0.0.1", "-p", port, "-c", std::to_string(on[0]), "-t", test, "-s",
                std::to_string(work.size), "-n", std::to_string(work.count), "-w",
                std::to_string(work.count / 10), "-f", "-v"});
  });
  // The last column of the line of numbers is the overall rate, of messages or of one-way trips.
  auto line = client.read_line();
  while (line.empty() || line.find_first_not_of("0123456789.,") != std::string::npos)
    line = client.read_line();
  client.finish();
  return std::chrono::duration<double>(1 / std::stod(line.substr(line.rfind(',') + 1)));
}

nanoseconds plain_copy(load const &work, cores const &on) {
  pin_to(on[0]);
  // Page-aligned, as allocated memory is.
  std::unique_ptr<std::byte, decltype(&std::free)> const memory(
      static_cast<std::byte *>(std::aligned_alloc(4096, 2 * work.size)), &std::free);
  std::memset(memory.get(), 1, 2 * work.size);
  auto const copy = [&](std::size_t times) {
    for (; times != 0; --times) {
      std::memcpy(memory.get(), memory.get() + work.size, work.size);
      asm volatile("" : : "r"(memory.get()) : "memory");  // The copy is used.
    }
  };
  copy(work.count / 10);
  auto const start = std::chrono::steady_clock::now();
  copy(work.count);
  return nanoseconds(std::chrono::steady_clock::now() - start) / static_cast<double>(work.count);
}

}  // namespace bench
