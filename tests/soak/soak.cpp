// Kills peers at random moments under traffic, and checks that the server neither hangs, nor sees a wrong
// byte, nor drops another connection, nor leaks.
//
//   soak KILLS [SEED]
#include <malloc.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <bit>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>

#include "soak/traffic.h"

namespace {

using namespace std::chrono_literals;
using soak::insist;
using verbena::task;

constexpr int lanes = 8;
constexpr auto longest_life = 40ms;
constexpr auto longest_to_fail = 2s;

struct footprint {
  static footprint now() {
    auto const count = [](char const *folder) {
      return std::distance(std::filesystem::directory_iterator(folder), {});
    };
    auto const lines_with = [](char const *path, std::string const &text) {
      std::ifstream file(path);
      long found = 0;
      for (std::string line; std::getline(file, line);) found += line.find(text) != std::string::npos ? 1 : 0;
      return found;
    };
    char const *fabric = std::getenv("VERBENA_FABRIC");
    return {count("/proc/self/fd"), count("/proc/self/task"), lines_with("/proc/self/maps", "memfd:"),
            count("/dev/shm"),
            lines_with("/proc/net/unix", std::string("/") + (fabric != nullptr ? fabric : "default") + "/")};
  }

  void print(char const *when) const {
    std::printf(
        "%s: %ld descriptors, %ld threads, %ld shared mappings, %ld files in /dev/shm, %ld fabric sockets, "
        "%zu KiB of heap\n",
        when, descriptors, threads, mappings, files, sockets, mallinfo2().uordblks >> 10);
  }

  bool operator==(footprint const &) const = default;
  // A pool may have given an arena back.
  bool is_within(footprint const &limit) const {
    return descriptors <= limit.descriptors && threads == limit.threads && mappings <= limit.mappings &&
           files == limit.files && sockets == limit.sockets;
  }
  long descriptors, threads, mappings, files, sockets;
};

// The soft device holds on to its last 4096 destroyed objects, so that a stale handle gives an error. Making
// them all of one kind lets two readings be compared.
std::size_t heap_in_use() {
  verbena::device const opened;
  for (int each = 0; each < 4096; ++each) ibv_dealloc_pd(ibv_alloc_pd(opened.native_handle()));
  return mallinfo2().uordblks;
}

struct restamper {
  explicit restamper(verbena::rpc::service opened) : service(std::move(opened)) {
    service.handle(soak::restamp, [this](std::uint64_t round, verbena::rpc::call &call) {
      return soak::answer_restamp(pool, round, call);
    });
  }

  verbena::rpc::service service;
  verbena::buffer_pool pool{service.pd_ptr(), {.cap = 1 << 20, .reserve = 1 << 20}};
};

class server {
 public:
  server(verbena::listener listening, verbena::rpc::service for_steady, verbena::rpc::service for_victims,
         unsigned seed)
      : listener_(std::move(listening)),
        for_steady_(std::move(for_steady)),
        for_victims_(std::move(for_victims)),
        random_(seed) {}

  task<void> run(int kills) {
    verbena::scope background;
    background.spawn(accept_peers());
    background.spawn(for_steady_.service.serve());
    background.spawn(for_victims_.service.serve());
    pid_t const steady = start_peer(for_steady_);
    // The first round lets pools, rings and tables reach their sizes.
    co_await kill_peers(std::max(kills / 10, 4 * lanes));
    auto const before = co_await settled(std::nullopt);
    auto const heap = heap_in_use();
    before.print("before");
    auto const rounds_before = rounds_[steady];

    co_await kill_peers(kills);
    auto const after = co_await settled(before);
    auto const heap_after = heap_in_use();
    after.print("after ");
    std::printf(
        "%d peers killed; %d of all were under traffic, and their operations failed within %.0f ms; %llu "
        "rounds on the steady connection\n",
        kills, under_traffic_, std::chrono::duration<double, std::milli>(slowest_).count(),
        static_cast<unsigned long long>(rounds_[steady] - rounds_before));
    auto const calls = for_victims_.service.stats().at(0);
    std::printf("%llu calls, of which %llu failed\n", static_cast<unsigned long long>(calls.calls),
                static_cast<unsigned long long>(calls.failures));
    insist(calls.calls > calls.failures, "no call succeeded");
    insist(after.is_within(before), "descriptors, threads, mappings or files were leaked");
    insist(heap_after < heap + (256 << 10), "the heap grew");
    insist(rounds_[steady] > rounds_before && under_traffic_ > 0, "there was no traffic");

    co_await kill(steady);
    while (sessions_ != 0) co_await verbena::sleep_for(1ms);
    background.cancel();
    co_await background.join();
  }

 private:
  pid_t start_peer(restamper const &called) {
    auto address = listener_.address();
    std::string role = "peer";
    auto for_calls = called.service.address();
    std::array<char *, 5> arguments{role.data(), role.data(), address.data(), for_calls.data(), nullptr};
    pid_t started = 0;
    insist(posix_spawn(&started, "/proc/self/exe", nullptr, nullptr, arguments.data(), environ) == 0,
           "cannot start a peer");
    return started;
  }

  task<void> kill(pid_t victim) {
    killed_[victim] = verbena::clock::now();
    ::kill(victim, SIGKILL);
    int status = 0;
    while (waitpid(victim, &status, WNOHANG) == 0) co_await verbena::sleep_for(1ms);
    insist(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "a peer ended by itself");
  }

  task<void> kill_peers(int count) {
    auto const lane = [&]() -> task<void> {
      while (count-- > 0) {
        pid_t const victim = start_peer(for_victims_);
        // Most live until their traffic has begun. The rest die at any point of starting or connecting.
        if (random_() % 4 != 0) {
          while (!rounds_.contains(victim) || rounds_[victim] == 0) co_await verbena::sleep_for(1ms);
        }
        co_await verbena::sleep_for(random_() % 1000 * std::chrono::microseconds(longest_life) / 1000);
        co_await kill(victim);
      }
    };
    verbena::scope killers;
    for (int index = 0; index < lanes; ++index) killers.spawn(lane());
    co_await killers.join();
  }

  // Waits until only the steady connection is left and the footprint is within `wanted`, or else has stopped
  // moving.
  task<footprint> settled(std::optional<footprint> wanted) {
    auto const give_up = verbena::clock::now() + 5 * longest_to_fail;
    auto last = footprint::now();
    while (verbena::clock::now() < give_up) {
      co_await verbena::sleep_for(300ms);
      auto const earlier = std::exchange(last, footprint::now());
      if (sessions_ == 1 && (wanted ? last.is_within(*wanted) : last == earlier)) break;
    }
    insist(sessions_ == 1, "an operation hangs");
    killed_.clear();
    co_return last;
  }

  task<void> accept_peers() {
    while (true) verbena::spawn(serve(co_await listener_.accept()));
  }

  task<void> serve(std::shared_ptr<verbena::qp> link) {
    pid_t peer = 0;
    std::memcpy(&peer, link->user_data().data(), sizeof peer);
    ++sessions_;
    auto const failure = co_await soak::exchange(*link, rounds_[peer]);
    if (!killed_.contains(peer))
      throw std::runtime_error(std::string("a live peer's connection failed: ") + failure.what());
    slowest_ = std::max(slowest_, verbena::clock::now() - killed_[peer]);
    insist(slowest_ < longest_to_fail, "an operation took too long to fail");
    under_traffic_ += rounds_.extract(peer).mapped() != 0 ? 1 : 0;
    --sessions_;
  }

  verbena::listener listener_;
  // A service's clients share a pool, and the steady one's buffers would keep what the others had grown it
  // by.
  restamper for_steady_;
  restamper for_victims_;
  std::mt19937 random_;
  std::map<pid_t, std::uint64_t> rounds_;  // of those connected
  std::map<pid_t, verbena::clock::time_point> killed_;
  verbena::clock::duration slowest_{};
  int sessions_ = 0;
  int under_traffic_ = 0;
};

task<void> be_server(int kills, unsigned seed) {
  auto listener = co_await verbena::listen("127.0.0.1:0");
  auto for_steady = co_await verbena::rpc::listen("127.0.0.1:0");
  server running(std::move(listener), std::move(for_steady), co_await verbena::rpc::listen("127.0.0.1:0"),
                 seed);
  co_await running.run(kills);
}

task<void> be_peer(std::string address, std::string for_calls) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  auto const own = std::bit_cast<std::array<std::uint8_t, sizeof(pid_t)>>(getpid());
  verbena::connection_options options;
  options.user_data = own;
  auto const link = co_await verbena::connect(address, options);
  auto client = co_await verbena::rpc::connect(for_calls);
  for (int count = 0; count < 2; ++count) verbena::spawn(soak::make_calls(client));
  std::uint64_t rounds = 0;
  throw co_await soak::exchange(*link, rounds);
}

}  // namespace

int main(int argc, char **argv) try {
  std::vector<std::string> const words(argv + 1, argv + argc);
  insist(!words.empty(), "usage: soak KILLS [SEED]");
  if (words[0] == "peer") {
    verbena::run(be_peer(words.at(1), words.at(2)));
  } else {
    verbena::run(
        be_server(std::stoi(words[0]), words.size() > 1 ? static_cast<unsigned>(std::stoul(words[1])) : 1));
  }
} catch (std::exception const &failure) {
  std::fprintf(stderr, "soak: %s\n", failure.what());
  return 1;
}
