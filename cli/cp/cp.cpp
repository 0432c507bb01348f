#include <fmt/format.h>
#include <verbena/verbena.h>

#include <csignal>

#include "commands.h"
#include "meeting.h"
#include "terminal.h"
#include "transfer.h"

namespace cli {
namespace {

struct cp_flags {
  std::string file;
  meeting ends;
  bool force = false;

  verbena::connection_options options() const {
    return ends.options({reinterpret_cast<std::uint8_t const *>(cp::greeting.data()), cp::greeting.size()});
  }
};

// RDMA CM pads the greeting with zeros.
bool is_cp(verbena::qp &peer) {
  auto const &given = peer.user_data();
  return std::string(given.begin(), std::ranges::find(given, 0)) == cp::greeting;
}

void report_copy(char const *verb, std::string const &path, cp::receipt const &copied) {
  fmt::print("{} {}: {}, xxh128 {}\n", verb, printable(path), size_text(copied.size), copied.checksum);
}

verbena::task<void> copy_to_receiver(cp_flags const &flags) {
  cp::source file(flags.file);
  auto const options = flags.options();
  auto const peer = co_await verbena::connect(flags.ends.peer, options);
  if (!is_cp(*peer))
    throw std::runtime_error(fmt::format("what listens at {} is no `{}`", flags.ends.peer, cp::greeting));
  auto receiver = co_await verbena::with_timeout(options.timeout, verbena::channel::open(peer, cp::limits));
  report_copy("sent", flags.file, co_await cp::send(receiver, file));
}

// The listener ends with this, so a second sender is refused.
verbena::task<std::shared_ptr<verbena::qp>> await_sender(cp_flags const &flags) {
  auto listener = co_await verbena::listen(flags.ends.listen, flags.options());
  listener.on_request([](verbena::connection_request &request) {
    if (!is_cp(*request.qp))
      request.rejection = fmt::format("this is `{}`, which waits for a file", cp::greeting);
  });
  fmt::print("waiting at {}\n", listener.address());
  std::fflush(stdout);
  co_return co_await listener.accept();
}

verbena::task<void> copy_from_sender(cp_flags const &flags) {
  // A limit on file size then gives an error, which the sender can be told.
  std::signal(SIGXFSZ, SIG_IGN);
  cp::destination file(flags.file, flags.force);
  auto const peer = co_await await_sender(flags);
  auto sender =
      co_await verbena::with_timeout(flags.options().timeout, verbena::channel::open(peer, cp::limits));
  report_copy("received", flags.file, co_await cp::receive(sender, file));
}

void copy_file(cp_flags const &flags) {
  if (flags.ends.listen.empty() && flags.ends.peer.empty()) throw CLI::RequiredError("HOST:PORT or --listen");
  try {
    verbena::run(flags.ends.listen.empty() ? copy_to_receiver(flags) : copy_from_sender(flags));
  } catch (verbena::error const &failure) {
    if (failure.code() != std::errc::connection_refused) throw;
    throw std::runtime_error(fmt::format("{}; start `verbena cp {}--listen :PORT FILE` there first",
                                         failure.what(), flags.ends.tcp ? "--tcp " : ""));
  }
}

}  // namespace

void add_cp(CLI::App &app) {
  auto &command = *app.add_subcommand("cp", "Send a file to a waiting receiver");
  command.footer(
      "The receiver alone chooses the path, and the file appears there whole or not at all.\n\n"
      "Examples:\n"
      "  verbena cp --listen :7471 copy.bin   on one host, and then\n"
      "  verbena cp data.bin storage1:7471    on another");
  auto const flags = std::make_shared<cp_flags>();
  command.add_option("FILE", flags->file, "What to send, or with --listen what to create")
      ->required()
      ->check(complain_if_empty);
  auto *const listen = flags->ends.add_flags(command, "Be the receiver: wait here for one sender");
  command.add_flag("--force", flags->force, "Replace FILE if it exists")->needs(listen);
  command.callback([flags] { copy_file(*flags); });
}

}  // namespace cli
