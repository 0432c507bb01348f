#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <memory>

#include "commands.h"
#include "fabric/names.h"
#include "numbers.h"
#include "settings/settings.h"
#include "supervisor.h"

namespace cli {
namespace {

// A flag that reaches the device as an environment variable. One that is not given keeps what an outer
// `verbena run` set.
template <class Parse>
CLI::Option *add_setting(CLI::App &command, std::string const &flag, char const *variable, Parse parse,
                         std::string const &help) {
  auto const publish = [=](std::vector<std::string> const &values) {
    try {
      for (auto const &value : values) parse(value);
    } catch (std::invalid_argument const &wrong) {
      throw CLI::ValidationError(flag, wrong.what());
    }
    setenv(variable, fmt::format("{}", fmt::join(values, ",")).c_str(), 1);
  };
  return command.add_option_function<std::vector<std::string>>(flag, publish, help)->allow_extra_args(false);
}

void find_nic(std::string const &name) {
  if (name == "help") {
    fmt::print("{}", soft::nic::describe_all());
    throw CLI::RuntimeError(0);
  }
  soft::nic::find(name);
}

// The command may change its working directory, and may never open the device.
void join_folder(std::string const &path) try {
  auto const folder = soft::parse_folder(path);
  soft::names::sweep(folder);
  setenv(soft::folder_variable, folder.c_str(), 1);
} catch (std::invalid_argument const &wrong) {
  throw CLI::ValidationError("--fabric-dir", wrong.what());
}

// Each flag is right by itself, but one may name a device that another does not give.
void check_settings() try { soft::settings::from_environment(); } catch (std::invalid_argument const &wrong) {
  throw CLI::ValidationError(wrong.what());
}

void put_first(char const *variable, std::string value) {
  if (char const *others = std::getenv(variable); others != nullptr && *others != '\0')
    value += fmt::format(":{}", others);
  setenv(variable, value.c_str(), 1);
}

// A library that is loaded already beats the copy that a program's run path leads to. The last one answers
// for /sys and /dev. A path with a space cannot be preloaded, so there the loader has to find them by name.
void preload_device(std::string const &folder) {
  std::vector<std::string> libraries;
  for (auto const *name : {"libibverbs.so.1", "librdmacm.so.1", "libmlx5.so.1", "libverbena-preload.so.1"}) {
    if (auto const path = folder + '/' + name; std::filesystem::exists(path))
      libraries.push_back(folder.find(' ') == std::string::npos ? path : name);
  }
  put_first("LD_PRELOAD", fmt::format("{}", fmt::join(libraries, ":")));
  // AddressSanitizer wants to be first in case another library has a malloc, which ours do not.
  put_first("ASAN_OPTIONS", "verify_asan_link_order=0");
}

void put_device_on_library_path() {
  auto const program = std::filesystem::read_symlink("/proc/self/exe");
  auto const path = (program.parent_path() / VERBENA_SOFT_FROM_BIN).lexically_normal().string();
  // Otherwise the command would run on the system's devices, and nobody would know.
  if (!std::filesystem::exists(path + "/libibverbs.so.1")) {
    throw std::runtime_error(
        fmt::format("the soft device is missing from {:?}; install Verbena again", path));
  }
  if (path.find_first_of(":;") != std::string::npos) {
    throw std::runtime_error(fmt::format(
        "the loader cannot search {:?}; install Verbena where no ':' or ';' is in the path", path));
  }
  put_first("LD_LIBRARY_PATH", path);
  // Only a sanitized program could load a device that was built with a sanitizer.
  if (VERBENA_SOFT_IS_SANITIZED == 0) preload_device(path);
}

// The command takes over this process, so its exit status and signals need no forwarding.
int become(std::vector<std::string> words) {
  std::vector<char *> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string &word) { return word.data(); });
  execvp(arguments.front(), arguments.data());
  int const error = errno;
  fmt::print(stderr, "verbena: cannot run {:?}: {}\n", words.front(), std::strerror(error));
  return error == ENOENT ? 127 : 126;  // as a shell does
}

int run_and_judge(std::vector<std::string> const &words, int error_code) {
  int status = 0;
  {
    setenv(soft::check_variable, "1", 1);
    error_tally const errors;
    status = supervise([&] { return become(words); });
    if (auto const count = errors.count(); count != 0) {
      fmt::print(stderr, "verbena: --check reported {} error{}\n", count, count == 1 ? "" : "s");
      return error_code;
    }
  }
  return end_like(status);
}

int launch(std::vector<std::string> words, CLI::Option const &error_code) {
  if (!words.empty() && words.front() == "--") words.erase(words.begin());
  if (words.empty()) throw CLI::RequiredError("COMMAND");
  if (words.front().starts_with('-')) throw CLI::ExtrasError({words.front()});
  check_settings();
  put_device_on_library_path();
  return error_code ? run_and_judge(words, error_code.as<int>()) : become(words);
}

}  // namespace

void add_run(CLI::App &app) {
  auto &command =
      *app.add_subcommand("run", "Run a command on the soft RDMA device: run [OPTIONS] [--] COMMAND...");
  command.footer(
      "Examples:\n"
      "  verbena run ibv_devinfo\n"
      "  verbena run --check --error-exitcode 9 ctest\n"
      "  verbena run --nic broadcom ./server\n"
      "  verbena run --fabric test7 --chaos 1 -- ./server --port 7471\n"
      "  verbena run --limit queue_depth=4 --fault fail=ibv_reg_mr:3 --fault port-down@100-300 ./client");
  add_setting(command, "--fabric", soft::fabric_variable, soft::parse_fabric,
              "Meet only processes that give the same name")
      ->type_name("NAME")
      ->expected(1);
  command
      .add_option_function<std::string>("--fabric-dir", join_folder,
                                        "Meet the processes that share this folder, from any container")
      ->type_name("DIR");
  add_setting(command, "--devices", soft::devices_variable, soft::parse_device_count,
              "How many devices there are: verbena0 and on")
      ->type_name("N")
      ->expected(1);
  add_setting(command, "--nic", soft::nic_variable, find_nic,
              "Behave as this card does; `--nic help` lists the cards")
      ->type_name("NAME")
      ->expected(1);
  add_setting(command, "--chaos", soft::chaos_variable, soft::parse_seed, "Awkward but legal timing")
      ->type_name("SEED")
      ->expected(1);
  add_setting(command, "--fault", soft::fault_variable, soft::fault::parse,
              "fail=VERB:N; or hold-completions, drop-link, port-down, stale-connection, delay=TIME or "
              "rate=BYTES, each with an optional verbenaN: before it and @START[-END] in ms after it")
      ->type_name("FAULT");
  add_setting(
      command, "--limit", soft::limit_variable, [](std::string const &text) { soft::limits().set(text); },
      "Set one of the device's limits")
      ->type_name("NAME=VALUE");
  add_setting(
      command, "--profile", soft::profile_variable,
      [](std::string const &text) { soft::addressing().set_profile(text); },
      "The port's link layer: infiniband (the default), roce or iwarp")
      ->type_name("NAME")
      ->expected(1);
  add_setting(
      command, "--gid", soft::gid_variable, [](std::string const &text) { soft::addressing().set_gid(text); },
      "A RoCE port with just these GIDs, in place of the host's addresses")
      ->type_name("INDEX=ADDRESS[/v1|/v2]");
  add_setting(
      command, "--partition", soft::partition_variable,
      [](std::string const &text) { soft::addressing().set_partition(text); },
      "Put an InfiniBand port in this partition, at P_Key index 1; index 0 then reaches nobody")
      ->type_name("PKEY")
      ->expected(1);
  command.add_flag_callback(
      "--check", [] { setenv(soft::check_variable, "1", 1); },
      "Explain the command's mistakes with verbs, on standard error");
  auto const *error_code =
      command.add_option("--error-exitcode", "Check, and exit with this code if any process made a mistake")
          ->type_name("N")
          ->transform(number_in(1, 255));
  command.add_flag_callback(
      "--trace", [] { setenv(soft::trace_variable, "1", 1); },
      "Print every verb, request and completion, on standard error");
  // Whatever follows the command's name is the command's, even a "--" or the name of one of our flags.
  command.prefix_command();
  app.prefix_command();
  command.callback([&, error_code] { throw CLI::RuntimeError(launch(app.remaining(true), *error_code)); });
}

}  // namespace cli
