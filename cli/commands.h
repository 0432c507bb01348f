#pragma once

#include <CLI/CLI.hpp>

// Each adds a subcommand.
namespace cli {

// The exit codes.
inline constexpr int failed = 1;
inline constexpr int usage_error = 2;

void add_bench(CLI::App &app);
void add_cp(CLI::App &app);
void add_doctor(CLI::App &app);
void add_info(CLI::App &app);
// It gives its exit code as a CLI::RuntimeError.
void add_run(CLI::App &app);

}  // namespace cli
