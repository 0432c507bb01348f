#include <fmt/format.h>
#include <verbena/verbena.h>

#include <algorithm>
#include <optional>

#include "commands.h"
#include "doctor/checks.h"
#include "doctor/exchange.h"
#include "doctor/features.h"
#include "doctor/thorough.h"
#include "doctor/watchdog.h"
#include "meeting.h"
#include "numbers.h"
#include "terminal.h"

namespace cli {
namespace {

using verbena::task;

struct doctor_flags {
  meeting ends;
  unsigned timeout_seconds = 10;
  bool thorough = false;
  std::vector<std::string> features;
  bool json = false;
};

// The real transfer, in each of its three roles.
class trial {
 public:
  trial(report &findings, doctor_flags const &flags, std::size_t registrable)
      : findings_(findings),
        ends_(flags.ends),
        // Both ends and their queues may have to fit.
        size_(std::clamp(registrable / 8, exchange::smallest, exchange::largest)),
        greeting_(exchange::greeting(size_)),
        options_(ends_.options(greeting_)) {
    options_.timeout = std::chrono::seconds(flags.timeout_seconds);
  }

  void run() {
    try {
      findings_.ok("transfer", verbena::run(is_alone()      ? with_itself()
                                            : is_listener() ? with_visitor()
                                                            : with_peer(ends_.peer)));
    } catch (verbena::error const &failure) {
      if (failure.code() == verbena::errc::bad_address) throw;
      findings_.fail("transfer", failure.what(), remedy_for(failure.cause()));
    } catch (std::runtime_error const &failure) {
      findings_.fail("transfer", failure.what(), {});
    }
  }

 private:
  bool is_listener() const { return !ends_.listen.empty(); }
  bool is_alone() const { return ends_.peer.empty() && !is_listener(); }

  task<std::string> with_itself() {
    auto listener = co_await listen("127.0.0.1:0");
    auto both = co_await verbena::when_all(with_peer(listener.address()), with_next(listener));
    co_return std::move(std::get<0>(both));
  }

  task<std::string> with_visitor() {
    auto listener = co_await listen(ends_.listen);
    findings_.note("transfer", fmt::format("waiting at {} for `verbena doctor {}HOST:{}`", listener.address(),
                                           ends_.tcp ? "--tcp " : "", listener.port()));
    listener.on_refusal([this](verbena::error const &why) { findings_.note("transfer", why.what()); });
    co_return co_await with_next(listener);
  }

  task<verbena::listener> listen(std::string address) {
    auto listener = co_await verbena::listen(address, options_);
    listener.on_request([this](verbena::connection_request &request) {
      if (exchange::size_in(request.qp->user_data()) == 0)
        request.rejection = "this is `verbena doctor`, and you are not";
      visitor_ = request.peer_address;
    });
    co_return listener;
  }

  task<std::string> with_next(verbena::listener &listener) {
    auto const client = co_await listener.accept();
    auto const name = visitor_;
    co_return success(name, *client, co_await in_time(exchange::serve(client, size_)));
  }

  task<std::string> with_peer(std::string address) {
    auto const server = co_await verbena::connect(address, options_);
    co_return success(address, *server, co_await in_time(exchange::visit(server, size_)));
  }

  task<std::size_t> in_time(task<std::size_t> work) {
    is_connected_ = true;
    // Cancelling waits for the device to give the buffers back, which a device that hangs never does.
    if (!watchdog_) watchdog_.emplace(options_.timeout + std::chrono::seconds(2), [this] { abandon(); });
    co_return co_await verbena::with_timeout(options_.timeout, std::move(work));
  }

  [[noreturn]] void abandon() {
    findings_.fail("transfer", "the device completes no requests, not even those that were cancelled",
                   is_on_soft_device() ? "start `verbena run` without `--fault hold-completions`"
                                       : "see `dmesg`, and reload its driver");
    std::fputs("verbena: the device hangs\n", stderr);
    std::_Exit(failed);
  }

  std::string success(std::string_view peer, verbena::qp const &used, std::size_t size) const {
    auto const path = used.peer_path();
    return fmt::format(
        "with {}: a read and a write of {} and sends both ways, all bytes right ({}, GID {}, MTU {})",
        is_alone() ? "itself" : peer, size_text(size), used.pd_ptr()->device_ptr()->name(), path.gid_index,
        path.mtu);
  }

  std::string remedy_for(std::error_code const &cause) const {
    if (cause == std::errc::not_enough_memory) return "allow more locked memory, as above";
    if (cause == std::errc::connection_refused || cause == verbena::errc::rejected) {
      return fmt::format("start `verbena doctor {}--listen :PORT` there{}", ends_.tcp ? "--tcp " : "",
                         is_on_soft_device() ? ", under `verbena run` with the same user and --fabric" : "");
    }
    if (is_listener() && !is_connected_)
      return "give a free port, alone as :PORT or with an address of the RDMA port";
    if (is_on_soft_device())
      return "the soft device reaches only this host; check the flags of `verbena run` at both ends";
    if (is_connected_)
      return "check that the MTU is the same along the path, and that firewalls pass RoCE's UDP port 4791";
    if (ends_.tcp) return "check the address, and that firewalls pass that TCP port";
    return "RDMA CM needs `modprobe rdma_ucm`, and an IP address on the RDMA port; --tcp connects without it";
  }

  report &findings_;
  meeting const &ends_;
  std::size_t size_;
  std::vector<std::uint8_t> greeting_;
  verbena::connection_options options_;
  std::string visitor_;
  bool is_connected_ = false;
  std::optional<watchdog> watchdog_;
};

void examine(doctor_flags const &flags) {
  report findings;
  auto const port = check_ports(findings, flags.ends.device);
  auto const registrable = port ? check_locked_memory(findings, port) : 0;
  check_huge_pages(findings);
  if (findings.has_failure()) throw std::runtime_error("RDMA does not work here, so no transfer was tried");
  trial(findings, flags, registrable).run();
  if (findings.has_failure()) throw std::runtime_error("the transfer failed");
}

}  // namespace

void add_doctor(CLI::App &app) {
  auto &command = *app.add_subcommand("doctor", "Find out whether RDMA works here, and if not, why");
  command.footer(
      "Examples:\n"
      "  verbena doctor                  check this host, and transfer to itself\n"
      "  verbena doctor --thorough       try every feature, for a report that you can send us\n"
      "  verbena doctor --listen :7471   on one host, and then\n"
      "  verbena doctor storage1:7471    on another");
  auto const flags = std::make_shared<doctor_flags>();
  flags->ends.add_flags(command, "Be the peer: wait here for one other doctor");
  command
      .add_option("--timeout", flags->timeout_seconds,
                  "Seconds for connecting, and again for the transfer; or for each thorough check")
      ->transform(number_in(1, 3600))
      ->capture_default_str();
  auto *const thorough =
      command
          .add_flag("--thorough", flags->thorough, "Try every feature, and print a report with no addresses")
          ->excludes("PEER", "--listen", "--tcp");
  for (auto const &each : features::all()) flags->features.emplace_back(each.name);
  command.add_option("--only", flags->features, "Try only these features")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(std::vector(flags->features)))
      ->needs(thorough);
  command.add_flag("--json", flags->json, "Print that report as JSON")->needs(thorough);
  command.callback([flags] {
    if (!flags->thorough) return examine(*flags);
    examine_thoroughly(
        {flags->ends.device, flags->features, std::chrono::seconds(flags->timeout_seconds), flags->json});
  });
}

}  // namespace cli
