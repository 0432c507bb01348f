#include <fmt/format.h>

#include <list>
#include <memory>

#include "commands.h"
#include "meeting.h"
#include "numbers.h"
#include "perftest/results.h"
#include "perftest/server.h"
#include "process.h"
#include "terminal.h"

namespace cli {
namespace {

struct bench_flags {
  meeting ends;
  std::vector<std::string> operations{bench::operation_names.begin(), bench::operation_names.end()};
  std::vector<std::uint32_t> sizes{8, 4096, 1 << 20};
  std::vector<std::uint32_t> depths{1, 64};
  std::vector<std::string> policies{"adaptive"};
  std::optional<std::uint32_t> count;
  std::vector<int> cores;
  bool json = false;
  bool has_chosen_operations = false;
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

class bench_server {
 public:
  bench_server(meeting const &ends, std::string const &address, verbena::waiting waiting)
      : waiting_(waiting), loop_({.waiting = waiting}), listener_(loop_.run(listen(ends, address))) {}

  std::string address() const { return listener_.address(); }

  void serve() {
    loop_.run(bench::serve(listener_, waiting_, [](std::string_view why) {
      fmt::print(stderr, "verbena: dropped a client: {}\n", printable(why));
    }));
  }

 private:
  static verbena::task<verbena::listener> listen(meeting const &ends, std::string const &address) {
    auto options = ends.options();
    options.backlog = 16;
    co_return co_await verbena::listen(address, options);
  }

  verbena::waiting waiting_;
  verbena::loop loop_;
  verbena::listener listener_;
};

// A server in a child process, which sleeps until it is started.
class own_peer {
 public:
  own_peer(meeting const &ends, int core, verbena::waiting waiting)
      : process_([&](bench::line_socket const &parent) {
          parent.read_line();
          std::optional<bench_server> server;
          try {
            bench::pin_to(core);
            server.emplace(ends, "127.0.0.1:0", waiting);
          } catch (std::exception const &failure) {
            return parent.write_line(printable(failure.what()));
          }
          parent.write_line("");
          parent.write_line(server->address());
          server->serve();
        }) {}

  // Gives its address.
  std::string start() const {
    process_.write_line("");
    if (auto const complaint = process_.read_line(); !complaint.empty()) throw std::runtime_error(complaint);
    return process_.read_line();
  }

 private:
  bench::child process_;
};

verbena::waiting policy_named(std::string const &name) {
  return bench_choice<verbena::waiting>(bench::waiting_names, name);
}

bool has_atomics(std::string const &device) { return verbena::device(device).capabilities().atomics; }

void run_bench_server(bench_flags const &flags) {
  if (flags.policies.size() != 1) throw CLI::ValidationError("--waiting", "a server takes one policy");
  if (!flags.cores.empty()) bench::pin_to(flags.cores.front());
  bench_server server(flags.ends, flags.ends.listen, policy_named(flags.policies.front()));
  fmt::print("waiting at {}\n", server.address());
  std::fflush(stdout);
  server.serve();
}

void run_bench_client(bench_flags flags) {
  auto const requests = bench_requests(flags);
  // All are forked before a device is open: librdmacm keeps it so, and a NIC's mappings are not inherited.
  std::list<own_peer> peers;
  if (flags.ends.peer.empty()) {
    auto const both = bench::default_cores();
    if (flags.cores.empty()) flags.cores.assign(both.begin(), both.end());
    for (auto const &policy : flags.policies)
      peers.emplace_back(flags.ends, flags.cores.back(), policy_named(policy));
  }
  if (!flags.cores.empty()) bench::pin_to(flags.cores.front());
  auto const options = flags.ends.options();
  std::vector<bench::measurement> results;
  progress_bar progress("Measuring", requests.size() * flags.policies.size());
  for (auto const &policy : flags.policies) {
    auto const waiting = policy_named(policy);
    auto const address = peers.empty() ? flags.ends.peer : peers.front().start();
    for (auto const &asked : requests) {
      progress.update(results.size());
      // By default atomics come last, so the device is known by then.
      if (is_atomic(asked.what) && !flags.has_chosen_operations && !has_atomics(results.back().device)) {
        progress.erase();
        fmt::print(flags.json ? stderr : stdout, "{} has no atomics, so they were left out.\n",
                   printable(results.back().device));
        break;
      }
      results.push_back(verbena::run(bench::measure(address, options, asked, waiting), {.waiting = waiting}));
      if (flags.json) continue;
      progress.erase();
      if (results.size() == 1) fmt::print("{}", bench::results_heading(results.front()));
      fmt::print("{}", bench::results_line(results.back()));
      std::fflush(stdout);
    }
    if (!peers.empty()) peers.pop_front();
  }
  progress.erase();
  fmt::print("{}", flags.json ? bench::results_json(results) : bench::results_ending(results));
}

}  // namespace

void add_bench(CLI::App &app) {
  using bench::request;
  auto &command =
      *app.add_subcommand("bench", "Measure the latency, message rate and bandwidth of an RDMA device");
  command.footer(
      fmt::format("It measures every combination of the lists. Without an address it starts its own peer.\n"
                  "A server takes one client at a time, for up to {} minutes and with up to {} in flight.\n\n"
                  "Examples:\n"
                  "  verbena run verbena bench                  everything, on the soft device\n"
                  "  verbena bench --op send,read --size 8,64K --depth 1,16 --waiting adaptive,sleep\n"
                  "  verbena bench --listen :7471               on one host\n"
                  "  verbena bench storage1:7471 --json         on another",
                  request::max_time.count(), size_text(request::max_in_flight)));
  auto const flags = std::make_shared<bench_flags>();
  auto const add_list = [&](std::string const &name, auto &values, std::string const &help) {
    return command.add_option(name, values, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->capture_default_str();
  };
  auto const one_of = [](auto const &names) {
    return CLI::IsMember(std::vector<std::string>(names.begin(), names.end()));
  };
  auto *const listen = flags->ends.add_flags(command, "Serve clients here until interrupted");
  for (auto *const of_client : {
           add_list("--op", flags->operations, "Operations")
               ->check(one_of(bench::operation_names))
               ->default_str("all"),
           add_list("--size", flags->sizes, "Bytes in each, such as 4K; an atomic always has 8")
               ->transform(size_in(1, request::max_size)),
           add_list("--depth", flags->depths, "Operations in flight")
               ->transform(number_in(1, request::max_depth)),
           command
               .add_option(
                   "--count", flags->count,
                   "Operations to time, or the depth if that is more; by default 100000, or 1 GiB of them")
               ->transform(number_in(1, request::max_count)),
           command.add_flag("--json", flags->json, "Print the results as JSON"),
       }) {
    of_client->excludes(listen);
  }
  add_list("--waiting", flags->policies, "How this end, and a peer that it starts, wait")
      ->check(one_of(bench::waiting_names));
  add_list("--cores", flags->cores, "Where to pin this end, and a peer that it starts")
      ->transform(number_in(0, 1023))
      ->default_str("");
  command.callback([flags, &command] {
    flags->has_chosen_operations = command.count("--op") != 0;
    if (flags->cores.size() > 2) throw CLI::ValidationError("--cores", "give one or two");
    flags->ends.listen.empty() ? run_bench_client(*flags) : run_bench_server(*flags);
  });
}

}  // namespace cli
