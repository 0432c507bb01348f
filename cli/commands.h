#pragma once

#include <CLI/CLI.hpp>

// Each adds a subcommand, which leaves the process's exit status in `status`.
namespace cli {

inline constexpr int usage_error = 2;

void add_run(CLI::App &app, int &status);

}  // namespace cli
