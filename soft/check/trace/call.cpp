#include "check/trace/call.h"

#include <fmt/format.h>
#include <unistd.h>

#include <climits>

#include "check/text/output.h"
#include "check/text/words.h"

namespace soft::trace {

void print(std::string_view line) {
  kept_errno const kept;
  auto whole = fmt::format("verbena[{}/{}] {}", getpid(), gettid(), line);
  // A pipe keeps no more than this in one piece.
  whole.resize(std::min<std::size_t>(whole.size(), PIPE_BUF - 1));
  text::write_whole(whole + '\n');
}

void print_call(std::string_view verb, std::string_view names, std::initializer_list<std::string> arguments,
                std::string_view outcome) {
  std::string list;
  for (auto const &value : arguments) {
    // Each name but the first begins with its separator.
    auto const name = names.substr(0, names.find(',', 1));
    names.remove_prefix(name.size());
    list += fmt::format("{}={}", name, value);
  }
  print(fmt::format("{}({}){}{}", verb, list, outcome.empty() ? "" : " = ", outcome));
}

std::string status_text(std::int64_t status, int error) {
  if (status != -1 && (status <= 0 || status != error)) return std::to_string(status);
  return fmt::format("{} ({})", status, text::error_name(error));
}

std::string null_text(int error) { return fmt::format("NULL ({})", text::error_name(error)); }

}  // namespace soft::trace
