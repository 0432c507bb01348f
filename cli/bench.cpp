#include <fmt/format.h>

#include <memory>

#include "commands.h"
#include "perftest/results.h"
#include "perftest/server.h"
#include "process.h"
#include "terminal.h"

namespace cli {
namespace {

struct bench_flags {
  std::string listen;
  std::string connect;
  std::vector<std::string> operations{bench::operation_names.begin(), bench::operation_names.end()};
  std::vector<std::uint32_t> sizes{8, 4096, 1 << 20};
  std::vector<std::uint32_t> depths{1, 64};
  std::vector<std::string> policies{"adaptive"};
  std::optional<std::uint32_t> count;
  std::vector<int> cores;
  std::string device;
  bool tcp = false;
  bool json = false;

  verbena::connection_options connection() const {
    return {.via = tcp ? verbena::via::tcp : verbena::via::rdma_cm, .device = device, .backlog = 16};
  }
};

template <class Enum>
Enum bench_choice(std::span<std::string_view const> names, std::string const &name) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

// Every combination, checked before any of them runs.
std::vector<bench::request> bench_requests(bench_flags const &flags) {
  std::vector<bench::request> requests;
  for (auto const &name : flags.operations) {
    auto const what = bench_choice<bench::operation>(bench::operation_names, name);
    for (auto const size : is_atomic(what) ? std::vector<std::uint32_t>{8} : flags.sizes) {
      auto const count = flags.count.value_or(std::clamp((1U << 30) / size, 100U, 100'000U));
      for (auto const depth : flags.depths) requests.push_back({what, size, depth, std::max(count, depth)});
    }
  }
  try {
    for (auto const &each : requests) each.check();
  } catch (std::invalid_argument const &wrong) {
    throw CLI::ValidationError("--size and --depth", wrong.what());
  }
  return requests;
}

void serve_bench(bench_flags const &flags, std::string const &address, verbena::waiting waiting,
                 std::function<void(std::string const &)> const &announce) {
  verbena::loop own({.waiting = waiting});
  auto listener = own.run(verbena::listen(address, flags.connection()));
  announce(listener.address());
  own.run(bench::serve(listener, waiting, [](std::string_view why) {
    fmt::print(stderr, "verbena: dropped a client: {}\n", printable(why));
  }));
}

void run_bench_server(bench_flags const &flags) {
  if (flags.policies.size() != 1) throw CLI::ValidationError("--waiting", "a server takes one policy");
  if (!flags.cores.empty()) bench::pin_to(flags.cores.front());
  serve_bench(flags, flags.listen,
              bench_choice<verbena::waiting>(bench::waiting_names, flags.policies.front()),
              [](std::string const &address) {
                fmt::print("Listening on {}\n", address);
                std::fflush(stdout);
              });
}

void run_bench_client(bench_flags flags) {
  auto const requests = bench_requests(flags);
  if (flags.cores.empty() && flags.connect.empty()) {
    auto const both = bench::default_cores();
    flags.cores.assign(both.begin(), both.end());
  }
  if (!flags.cores.empty()) bench::pin_to(flags.cores.front());
  std::vector<bench::measurement> results;
  progress_bar progress("Measuring", requests.size() * flags.policies.size());
  for (auto const &policy : flags.policies) {
    auto const waiting = bench_choice<verbena::waiting>(bench::waiting_names, policy);
    std::optional<bench::child> peer;
    if (flags.connect.empty()) {
      peer.emplace([&](bench::line_socket const &parent) {
        bench::pin_to(flags.cores.back());
        serve_bench(flags, "127.0.0.1:0", waiting,
                    [&](std::string const &address) { parent.write_line(address); });
      });
    }
    auto const address = peer ? peer->read_line() : flags.connect;
    auto const options = flags.connection();
    for (auto const &asked : requests) {
      progress.update(results.size());
      results.push_back(verbena::run(bench::measure(address, options, asked, waiting), {.waiting = waiting}));
      if (flags.json) continue;
      progress.erase();
      if (results.size() == 1) fmt::print("{}", bench::results_heading(results.front()));
      fmt::print("{}", bench::results_line(results.back()));
      std::fflush(stdout);
    }
  }
  progress.erase();
  fmt::print("{}", flags.json ? bench::results_json(results) : "\nAll data was verified.\n");
}

}  // namespace

void add_bench(CLI::App &app) {
  using bench::request;
  auto &command =
      *app.add_subcommand("bench", "Measure the latency, message rate and bandwidth of an RDMA device");
  command.footer(fmt::format(
      "It measures every combination of the lists. Without --listen or --connect it starts its own peer.\n"
      "A server takes one client at a time, for up to {} minutes and with up to {} in flight.\n\n"
      "Examples:\n"
      "  verbena run verbena bench                  everything, on the soft device\n"
      "  verbena bench --op send,read --size 8,64K --depth 1,16 --waiting adaptive,sleep\n"
      "  verbena bench --listen :7471               on one host\n"
      "  verbena bench --connect host:7471 --json   on another",
      request::max_time.count(), size_text(request::max_in_flight)));
  auto const flags = std::make_shared<bench_flags>();
  auto const add_list = [&](std::string const &name, auto &values, std::string const &help) {
    return command.add_option(name, values, help)->delimiter(',')->capture_default_str();
  };
  auto const one_of = [](auto const &names) {
    return CLI::IsMember(std::vector<std::string>(names.begin(), names.end()));
  };
  auto const is_address = [](std::string const &text) {
    return text.empty() ? "give HOST:PORT or :PORT" : "";
  };
  auto *const listen = command.add_option("--listen", flags->listen, "Serve clients here until interrupted")
                           ->type_name("[HOST]:PORT")
                           ->check(is_address);
  for (auto *const of_client : {
           command.add_option("--connect", flags->connect, "Measure against that server")
               ->type_name("HOST:PORT")
               ->check(is_address),
           add_list("--op", flags->operations, "Operations")
               ->check(one_of(bench::operation_names))
               ->default_str("all"),
           add_list("--size", flags->sizes, "Bytes in each, such as 4K; an atomic always has 8")
               ->transform(CLI::AsSizeValue(false).description(""))
               ->check(CLI::Range(1U, request::max_size)),
           add_list("--depth", flags->depths, "Operations in flight")
               ->check(CLI::Range(1U, request::max_depth)),
           command
               .add_option(
                   "--count", flags->count,
                   "Operations to time, or the depth if that is more; by default 100000, or 1 GiB of them")
               ->check(CLI::Range(1U, request::max_count)),
           command.add_flag("--json", flags->json, "Print the results as JSON"),
       }) {
    of_client->excludes(listen);
  }
  add_list("--waiting", flags->policies, "How this end, and a peer that it starts, wait")
      ->check(one_of(bench::waiting_names));
  command
      .add_option("--cores", flags->cores,
                  "Pin this end, and a peer that it starts; with such a peer, by default to the first two")
      ->delimiter(',')
      ->expected(1, 2)
      ->check(CLI::Range(0, 1023));
  command.add_option("--device", flags->device, "By default the one that has the connection's address");
  command.add_flag("--tcp", flags->tcp, "Connect over TCP instead of RDMA CM; give it to both ends");
  command.callback([flags] { flags->listen.empty() ? run_bench_client(*flags) : run_bench_server(*flags); });
}

}  // namespace cli
