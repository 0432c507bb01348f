#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <exception>

#include "commands.h"

int main(int argc, char **argv) {
  CLI::App app("RDMA with C++20 coroutines, with or without a NIC.", "verbena");
  app.set_version_flag("--version", "verbena " VERBENA_VERSION);
  app.require_subcommand(1);
  int status = 0;
  cli::add_run(app, status);
  cli::add_bench(app);
  try {
    app.parse(argc, argv);
    return status;
  } catch (CLI::ParseError const &wrong) {
    return app.exit(wrong) == 0 ? 0 : cli::usage_error;
  } catch (std::exception const &failure) {
    fmt::print(stderr, "verbena: {}\n", failure.what());
    return 1;
  }
}
