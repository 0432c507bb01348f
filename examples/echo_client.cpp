// Sends a text to echo_server, and prints what comes back.
#include <verbena/verbena.h>

#include <cstdio>

namespace {

verbena::task<std::string> echo(std::string address, std::string text) {
  auto const qp = co_await verbena::connect(address);
  auto const [reply, sent] = co_await verbena::when_all(qp->receive(), qp->send(text.data(), text.size()));
  co_return std::string(reply.text());
}

}  // namespace

int main(int argc, char **argv) try {
  if (argc != 3) {
    std::fputs("usage: echo_client HOST:PORT TEXT\n", stderr);
    return 2;
  }
  std::puts(verbena::run(echo(argv[1], argv[2])).c_str());
} catch (verbena::error const &failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
