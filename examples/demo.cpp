// Two processes do every operation, check the bytes, and time a small message and a large read.
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <verbena/verbena.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <numeric>
#include <string>

using verbena::task;

namespace {

constexpr std::size_t table_size = 1 << 20;
constexpr int round_trips = 20'000;
constexpr int large_reads = 200;

void check(bool holds, char const *what) {
  if (!holds) throw std::runtime_error(std::string("wrong result: ") + what);
  std::printf("  ok  %s\n", what);
  std::fflush(stdout);
}

// It answers messages. Reads, writes and atomics reach its table without any code of its own.
task<void> server(int address_pipe) {
  auto listener = co_await verbena::listen("127.0.0.1:0");
  dprintf(address_pipe, "%s", listener.address().c_str());
  auto const qp = co_await listener.accept();
  auto const table = qp->pd_ptr()->allocate(table_size, verbena::access::all);
  std::iota(table->as<std::uint64_t>().begin(), table->as<std::uint64_t>().end(), 0);
  auto const handle = table->serialize();
  co_await qp->send(handle.data(), handle.size());

  while (true) {
    auto message = co_await verbena::as_result(qp->receive());
    if (!message && message.error().cause() == verbena::errc::peer_closed) co_return;
    co_await qp->send_with_imm(message->slice(), message->immediate().value_or(0));
  }
}

task<void> one_sided(verbena::qp &qp, verbena::remote_mr table) {
  auto const copy = qp.pd_ptr()->allocate(table_size);
  auto const words = copy->as<std::uint64_t>();
  co_await qp.read(table, copy);
  check(std::ranges::all_of(words,
                            [next = std::uint64_t{0}](std::uint64_t word) mutable { return word == next++; }),
        "read: the server's 1 MiB table arrived");

  std::uint64_t word = 40;
  co_await qp.write(table, &word, sizeof word);
  co_await qp.read(table, copy->slice(0, 8));
  check(words[0] == 40, "write: its first word is now 40");

  co_await qp.fetch_and_add(table, &word, sizeof word, 2);
  check(word == 40, "fetch-and-add: it was 40");
  co_await qp.compare_and_swap(table, &word, sizeof word, 42, 7);
  check(word == 42, "compare-and-swap: it was 42");

  std::array const parts{copy->slice(800, 8), copy->slice(1600, 8)};
  co_await qp.read(table, parts);
  check(words[100] == 7 && words[200] == 1, "scatter: its first two words, 7 and 1, landed apart");
}

task<void> two_sided(verbena::qp &qp, verbena::remote_mr table) {
  std::string echo(5, ' ');
  co_await qp.send("hello", 5);
  co_await qp.recv(echo.data(), echo.size());
  check(echo == "hello", "send and recv: \"hello\" came back");

  co_await qp.send_with_imm("world", 5, 1234);
  auto const [length, immediate] = co_await qp.recv(echo.data(), echo.size());
  check(echo == "world" && length == 5 && immediate == 1234U, "send with immediate: 1234 came back");

  co_await qp.write_with_imm(table, "note", 4, 99);
  auto const notice = co_await qp.recv(nullptr, 0);
  check(notice.second == 99U, "write with immediate: the server was told 99");

  auto const refused = co_await verbena::as_result(qp.write(table.slice(0, 2), "too long", 8));
  check(!refused && refused.error().code() == verbena::errc::out_of_bounds,
        "a write out of bounds was refused:");
  std::printf("      %s\n", refused.error().what());
}

task<void> measure(verbena::qp &qp, verbena::remote_mr table) {
  auto const buffer = qp.pd_ptr()->allocate(table_size);
  auto const small = buffer->slice(0, 8);
  auto const start = verbena::clock::now();
  for (int trip = 0; trip < round_trips; ++trip) {
    co_await qp.send(small);
    co_await qp.recv(small);
  }
  auto const middle = verbena::clock::now();
  for (int read = 0; read < large_reads; ++read) co_await qp.read(table, buffer);
  std::chrono::duration<double> const pinging = middle - start;
  std::chrono::duration<double> const reading = verbena::clock::now() - middle;
  std::printf("8-byte send: %.2f us one way\n", pinging.count() * 1e6 / (2 * round_trips));
  std::printf("1 MiB read:  %.1f GB/s\n", double{table_size} * large_reads / 1e9 / reading.count());
}

task<void> client(std::string address, pid_t server_process) {
  auto const qp = co_await verbena::connect(address);
  std::printf("Process %d is connected to process %d on %s.\n", getpid(), server_process,
              qp->pd_ptr()->device_ptr()->name().c_str());
  std::uint8_t handle[verbena::remote_mr::serialized_size];
  co_await qp->recv(handle, sizeof handle);
  auto const table = verbena::remote_mr::deserialize(handle);
  co_await one_sided(*qp, table);
  co_await two_sided(*qp, table);
  co_await measure(*qp, table);
  co_await qp->close();
}

}  // namespace

int main() try {
  int ends[2];
  if (pipe(ends) != 0) return 1;
  pid_t const server_process = fork();
  if (server_process == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // or it would wait for ever for a client that failed
    verbena::run(server(ends[1]));
    return 0;
  }
  close(ends[1]);
  char address[64] = {};
  if (read(ends[0], address, sizeof address - 1) > 0) verbena::run(client(address, server_process));
  int status = 1;
  waitpid(server_process, &status, 0);
  return status == 0 ? 0 : 1;
} catch (std::exception const &failure) {
  std::fprintf(stderr, "demo: %s\n", failure.what());
  return 1;
}
