#include <fcntl.h>
#include <fmt/format.h>
#include <verbena/error.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <exception>
#include <memory>
#include <system_error>

#include "commands.h"
#include "terminal.h"

namespace {

std::string complaint(std::string_view text) {
  return fmt::format("{} {}\n", cli::painted(stderr, cli::tone::bad, "verbena:"), cli::printable(text));
}

std::string usage_complaint(CLI::App const *app, CLI::Error const &wrong) {
  auto const chosen = app->get_subcommands();
  if (!chosen.empty())
    return complaint(fmt::format("{}; see `verbena {} --help`", wrong.what(), chosen.front()->get_name()));
  auto const words = app->remaining();
  auto const what =
      words.empty() ? "a command is needed" : fmt::format("{:?} is not a command", words.front());
  return complaint(what + "; see `verbena --help`");
}

// Newer CLI11 fills a footer like a paragraph, which would run the columns of the examples together.
struct verbatim_footer : CLI::Formatter {
  std::string make_footer(CLI::App const * /*app*/) const override { return ""; }
  std::string make_help(CLI::App const *app, std::string name, CLI::AppFormatMode mode) const override {
    return Formatter::make_help(app, std::move(name), mode) + Formatter::make_footer(app);
  }
};

int run_command(int argc, char **argv) {
  CLI::App app("RDMA with C++20 coroutines, with or without a NIC.", "verbena");
  app.set_version_flag("--version", "verbena " VERBENA_VERSION);
  app.formatter(std::make_shared<verbatim_footer>());
  app.require_subcommand(1);
  app.failure_message(usage_complaint);
  cli::add_info(app);
  cli::add_doctor(app);
  cli::add_bench(app);
  cli::add_cp(app);
  // Last, or the others would inherit its way of passing unknown words on.
  cli::add_run(app);
  app.parse_complete_callback([&] {
    if (!app.got_subcommand("run") && !app.remaining().empty()) throw CLI::ExtrasError(app.remaining());
  });
  app.footer(
      "Examples:\n"
      "  verbena doctor           does RDMA work here, and if not, why?\n"
      "  verbena run ./server     run a program on the soft device\n"
      "  verbena run verbena info");
  try {
    app.parse(argc, argv);
    return 0;
  } catch (CLI::RuntimeError const &ended) {
    return ended.get_exit_code();
  } catch (CLI::ParseError const &wrong) {
    return app.exit(wrong) == 0 ? 0 : cli::usage_error;
  } catch (verbena::error const &failure) {
    if (failure.code() != verbena::errc::bad_address) throw;
    app.exit(CLI::ValidationError(failure.what()));
    return cli::usage_error;
  }
}

// Otherwise a file or a device would get the number of a closed stream, and with it our messages.
void reserve_standard_streams() {
  for (int const stream : {0, 1, 2}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY | O_CLOEXEC);
  }
}

}  // namespace

int main(int argc, char **argv) {
  reserve_standard_streams();
  try {
    int const status = run_command(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
    return status;
  } catch (std::exception const &failure) {
    std::fflush(stdout);
    std::fputs(complaint(failure.what()).c_str(), stderr);
    return cli::failed;
  }
}
